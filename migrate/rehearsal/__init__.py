"""The rehearsal target: a local stand-in for Amazon Keyspaces, which needs no AWS account.

It is a proxy in front of a real Cassandra node, called the backend. The backend stores the rows, and the proxy adds
what is different about Amazon Keyspaces ("the service"): its logins, limits, metering, throttling and asynchronous DDL.
Start reading at `target.py`. Each of these parts may import those below it:

    server/       sockets, TLS and each client's connection
    reads/        SELECT
    writes/       INSERT, UPDATE, DELETE and BATCH
    service.py    the state that all connections share
    streams/      change streams, and their HTTP API
    metering/     capacity units, throttling and the final report
    schema/       keyspaces, tables, their settings, DDL and the system tables
    statements/   parsed statements, their values and the log of refusals
    protocol/     the bytes of requests and replies

One INSERT arrives in `server/connection.py`, is parsed by `statements/parsed.py`, waits in `writes/queue.py`, is
measured by `writes/plan.py`, is admitted or throttled by `metering/capacity.py`, and is then sent to the backend.
`local/` is separate: it starts real Cassandra nodes on this machine.

The package may import `cluster` and the layers below it. The service's limits and rules belong in `keyspaces`.
"""
