"""Compilation on demand, and the key of numba's cache."""

import subprocess
import sys
from pathlib import Path

import pytest

from eigenstream.kernels import bm25
from eigenstream.kernels.jit import hash_sources


def test_kernel_name_ends_with_hash_of_its_module():
    assert bm25.add_bm25.compile().py_func.__qualname__ == f"add_bm25_{hash_sources(Path(bm25.__file__))}"


@pytest.mark.parametrize(
    ("file_name", "changes_hash"),
    [("caller.py", True), ("direct.py", True), ("indirect.py", True), ("unrelated.py", False)],
)
def test_hash_depends_on_imported_modules_only(tmp_path, file_name, changes_hash):
    (tmp_path / "caller.py").write_text("from eigenstream.kernels.direct import X\n")
    (tmp_path / "direct.py").write_text("from eigenstream.kernels import indirect\n")
    (tmp_path / "indirect.py").write_text("X = 1\n")
    (tmp_path / "unrelated.py").write_text("Y = 1\n")
    original_hash = hash_sources(tmp_path / "caller.py")
    with (tmp_path / file_name).open("a") as file:
        file.write("Z = 2\n")
    hash_sources.cache_clear()
    assert (hash_sources(tmp_path / "caller.py") != original_hash) == changes_hash


def test_kernels_are_compiled_on_demand_and_all_by_precompilation():
    program = """
from eigenstream.kernels.jit import Kernel
from eigenstream.kernels.string_table import StringArray, deduplicate_strings
from eigenstream.runtime.precompilation import compile_kernels

def print_pending_fraction():
    print(sum(kernel._dispatcher is None for kernel in Kernel.instances) / len(Kernel.instances))

print_pending_fraction()
deduplicate_strings(StringArray.from_texts(["a", "a"]))
print_pending_fraction()
compile_kernels()
print_pending_fraction()
"""
    after_import, after_call, at_end = map(
        float, subprocess.check_output([sys.executable, "-c", program]).split()
    )
    assert 1 == after_import > after_call > at_end == 0
