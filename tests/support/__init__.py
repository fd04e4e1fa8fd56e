"""Fixtures and strategies that the tests share."""
