"""The interface to immutable objects under keys like ``a/b/c``, implemented on a file system and on S3."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import BinaryIO

ByteChunks = Iterable[bytes | memoryview]


class ObjectStore(ABC):
    """A thread-safe store. Every call observes all calls that finished before it began, on any host.

    A missing key raises ``FileNotFoundError``, and a full disk ``StoreFullError``. A back end that does not
    respond raises ``UnavailableError``, after which a change may or may not still take effect.
    """

    is_remote: bool
    """Whether each call costs a round trip."""

    @abstractmethod
    def list_children(self, directory: str) -> list[str]:
        """Return the names of the objects and directories in ``directory``, unordered. It need not exist."""

    @abstractmethod
    def read_object(self, key: str) -> bytes: ...

    @abstractmethod
    def create_if_absent(self, key: str, content: bytes) -> bool:
        """Atomically and durably create a small object unless ``key`` exists, and return whether it did.

        False can also mean that this call created it and the first response was lost. A crash can
        leave a temporary object, under ``key`` with a suffix.
        """

    @abstractmethod
    def write_object(self, key: str, chunks: ByteChunks, size: int = 0) -> BinaryIO:
        """Create an object of any size under a ``key`` that is never reused, and return it opened.

        If the ``size`` of ``chunks`` is given, a lack of space may be detected before any is read.
        """

    @abstractmethod
    def open_object(self, key: str) -> BinaryIO:
        """Return a local file with the object's content, which can be memory-mapped."""

    @abstractmethod
    def copy_object(self, source_key: str, target_key: str) -> None: ...

    @abstractmethod
    def sync_directory(self, directory: str) -> None:
        """Make the writes, copies and deletions in ``directory`` durable."""

    @abstractmethod
    def delete_objects(self, keys: Iterable[str]) -> None:
        """Delete the objects at ``keys``, ignoring any that are missing."""

    @abstractmethod
    def delete_directory(self, directory: str) -> None:
        """Delete ``directory`` recursively."""

    @abstractmethod
    def get_age_s(self, key: str) -> float:
        """Return the age of the object at ``key``, or of the newest in that directory, or 0 if missing."""

    def evict_local_copy(self, key: str) -> bool:
        """Evict the file that ``open_object`` returns if it is only a cached copy, and return whether so."""
        return False
