"""Experiments on the user's own target, which show whether it behaves as the toolkit expects.

Each experiment is a `Probe`. `conformance/` has one for each rule of Amazon Keyspaces, and `assumptions.py` has those
for behaviour that the copy relies on. The `conformance` command runs both sets. `check --live` runs the assumptions,
and migrates the rows in `sample_rows.py` and `specimens.py`. All of it happens in scratch keyspaces, which `scratch.py`
drops afterwards.

The package may import `rehearsal`, `load` and the layers below them. The commands themselves are in `steps`.
"""
