"""Sends the requests of a full query log to a target, with their timing, and records what becomes of them.

`destination` decides what may be sent and where, `requests` turns blocks of the log into requests, and `sender` sends
them. `comparison` checks the answers of reads against the source, and `outcomes` holds the counts. It may import
`migrate.querylog` and the layers below it.
"""
