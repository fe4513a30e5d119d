"""Markers that restrict a test to one log backend."""

import pytest

sqlite_only = pytest.mark.parametrize("redis_url", ["sqlite"], indirect=True)
"""For a test of behaviour that does not depend on the log."""
