"""Marks one case of a test as `long`, which leaves it to `make test-long`."""

import pytest


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)
