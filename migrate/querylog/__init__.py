"""Reads Cassandra's full query log, which `nodetool enablefullquerylog` writes from release 4.0 on.

`records` decodes the file format, `files` reads one file, and `log` merges the files of many nodes by time. They give
`requests.RequestBlock`s. `literals` and `statements` sort the requests of a block by their statement. The audit of
traffic and `replay` both build on this. It may import `migrate.rehearsal` and the layers below it.
"""
