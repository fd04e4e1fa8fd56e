"""Workers on other machines, for `engine: spark`.

The coordinator (workers.py) has Spark (spark.py) run one task (task.py) for each worker. The task starts a worker
process (worker_main.py), which connects back over TLS (tls.py) and is then sent what it needs to log in to the clusters
(credentials.py). Between passes, the workers can make way for a Spark job that works on files in S3 (parts.py). These
modules may import the rest of `engines`, except for engine.py and `coordinator`.
"""
