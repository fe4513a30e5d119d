"""Containers and Windows: a read-only kernel cache, and missing POSIX modules."""

import os
import subprocess
import sys

import pytest

from eigenstream.runtime import kernel_cache

WINDOWS_PROGRAM = """
import platform, sys
import filelock  # It selects its lock by the real platform.
sys.modules.update(dict.fromkeys(["fcntl", "resource", "uvloop", "termios", "pwd", "grp"]))
platform.system = lambda: "Windows"
import eigenstream.cli.ingest.synchronization, eigenstream.cli.ingest.uploader
from eigenstream import Client, cli
cli.build_app()
cli.main(["serve"])
"""


@pytest.fixture
def image_cache(tmp_path, monkeypatch):
    """Return a ``NUMBA_CACHE_DIR`` that contains one compiled kernel."""
    (tmp_path / "image/kernels").mkdir(parents=True)
    (tmp_path / "image/kernels/a.nbi").write_text("compiled")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "image"))
    return tmp_path / "image"


def test_writable_cache_is_used_as_configured(image_cache, tmp_path):
    kernel_cache.ensure_writable_cache(tmp_path / "data")
    assert os.environ["NUMBA_CACHE_DIR"] == str(image_cache)


def test_read_only_cache_is_linked_into_data_directory_on_every_start(image_cache, tmp_path, monkeypatch):
    # Permissions do not restrict root, and mounting needs privileges.
    monkeypatch.setattr(os, "access", lambda path, _: path != image_cache)
    for _ in range(2):
        os.environ["NUMBA_CACHE_DIR"] = str(image_cache)
        kernel_cache.ensure_writable_cache(tmp_path / "data")
        assert os.environ["NUMBA_CACHE_DIR"] == str(tmp_path / "data/kernel-cache")
    assert (tmp_path / "data/kernel-cache/kernels/a.nbi").read_text() == "compiled"


def test_commands_load_without_posix_modules_and_serve_names_remedy(tmp_path):
    command = [sys.executable, "-c", WINDOWS_PROGRAM]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert result.returncode == 1
    assert "WSL" in result.stderr
