"""Measures the audit and the replay of a full query log, and the rates that `assess` observes."""
