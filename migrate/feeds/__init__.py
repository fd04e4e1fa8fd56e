"""Feeds of changed keys: Cassandra's commit logs for the way out, and Keyspaces streams for the way back.

A feed gives keys and never values. `follow` reads each changed row again, and writes what it finds.
"""
