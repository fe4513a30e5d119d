"""Programs that only some tests need."""

import os
import shutil
from pathlib import Path

import pytest


def _skip_or_fail(reason):
    """In CI every test must run."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(program, feature):
    """Return the path of ``program``, or skip the test if it is missing."""
    if not (path := shutil.which(program)):
        _skip_or_fail(f"{program} is not on PATH, so the {feature} tests did not run")
    return path


def require_tool(relative_path):
    """Return the path of something that ``make test`` installs, or skip the test if it is missing."""
    path = Path(__file__).parents[2] / ".tools" / relative_path
    if not path.exists():
        _skip_or_fail(f".tools/{relative_path} is missing; make test installs it")
    return path
