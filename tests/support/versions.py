"""Versions with one small part, and ways to corrupt them."""

import resource
from contextlib import contextmanager

import numpy as np

from eigenstream.storage.manifest import Manifest


def publish_version(version_store, fencing_token=1, size=100, **changes):
    part = version_store.write_part({"values": np.arange(size)}, fencing_token)
    latest = version_store.get_latest_manifest() or Manifest(name="m", version=0)
    version_store.commit_version(manifest := latest.create_successor(parts={"role": part.file}, **changes))
    return manifest


def flip_middle_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


def corrupt_object(store, key, transform=flip_middle_bit):
    """Replace the object at ``key`` with ``transform(content)``, or delete it if ``transform`` is None."""
    content = store.objects.read_object(key)
    store.objects.delete_objects([key])
    if transform:
        store.objects.create_if_absent(key, transform(content))


def list_files(store, directory="parts"):
    return set(store.objects.list_children(f"models/m/{directory}"))


@contextmanager
def limit_file_size(max_bytes):
    """Prevent this process from growing any file beyond ``max_bytes``."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
