"""Comparing the source with the target, and repairing the differences.

Every comparison has the same steps. Workers scan both sides into fingerprints (`fingerprint_job`). A join of those
finds the suspects, which are the keys that may differ (`join`, which `table_join` can run on Spark), unless the sets
are plainly alike (`equal_sets`). Workers then read each suspect again by its key, to confirm the difference
(`recheck_job`) or to repair it (`repair_job`). `verification`, `sync_pass` and `rollback` combine these steps for their
commands.

This package may import `load` and the layers below it.
"""
