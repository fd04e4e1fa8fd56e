"""Finds an application's CQL in scripts, source code and a cluster's prepared statements, and checks it against the
rules.

`files` chooses the files, `scanning` reads each, and `sources` decides with `dialect` what in them is for Cassandra. In
source code, `tokens` finds the strings, `expressions` joins their pieces, and `placeholders` makes them parse.
`templates`, `liquibase`, `mappers` and `driver_settings` each read one other way to send CQL. `auditor` then runs the
rules, `causes` joins the findings that repeat one another, and `baseline` leaves out those already accepted. Only
`prepared` connects to a cluster. This package may import what `migrate.assess` may.
"""
