"""Change streams: the `keyspacesstreams` API, over HTTP on the loopback address.

`shards` keeps the records, `cells` puts their keys into the API's form, `operations` answers the four calls, and
`server` speaks HTTP. `writes/changed_keys.py` supplies the records. Within `rehearsal`, it may import `schema` and
below.
"""
