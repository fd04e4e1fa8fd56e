"""What a cluster's real traffic shows: which requests Keyspaces would refuse, and how many units they would take.

`auditor` reads a full query log into a `summary.TrafficSummary`, with a `plans.StatementPlan` for each statement.
`observation` measures rates from the nodes' own counts, and `written_keys` from their commit logs. All three give each
table's `rates.TableRates` to the estimates. Only `rates`, `summary` and `planned` load without numpy and the driver.
"""
