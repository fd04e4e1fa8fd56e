"""Lets people and programs watch a migration without its terminal.

A step reports to the `EventStream` in `events.py`. The other modules carry what it says to a log, to the playbook's
hooks and to Prometheus.
"""
