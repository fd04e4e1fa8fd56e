"""Reaching a cluster: logins, sessions, its schema and its ring."""
