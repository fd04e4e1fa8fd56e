"""Finds an application's CQL, in scripts, source code and a cluster's prepared statements, and judges it."""
