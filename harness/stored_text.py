"""Search a data directory for text, including text that is stored compressed."""

import re
from contextlib import suppress

from eigenstream.errors import CorruptionError
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.documents.compressed_strings import decompress_block
from eigenstream.storage import bundle

_BUNDLE_START = re.compile(b"EIGS")


def decompress_bodies(part):
    """Return the content of every compressed block in ``part``, whether or not a document refers to it."""
    if "bodies_blocks" not in part:
        return b""
    blocks, contents = StringArray.from_arrays("bodies_blocks", part), []
    # A file that is being written may end early.
    with suppress(CorruptionError):
        contents.extend(decompress_block(blocks, index) for index in range(blocks.size))
    return b"".join(contents)


def contains_text(content, text):
    """Return whether ``content``, or a compressed block of any bundle within it, has ``text``."""
    parts = (bundle.view_unverified(content[match.start() :]) for match in _BUNDLE_START.finditer(content))
    return text.encode() in content or any(text.encode() in decompress_bodies(part) for part in parts)


def find_files_containing(directory, text):
    """Return the paths, relative to ``directory``, of the files that have ``text``."""
    paths = []
    for path in directory.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            if contains_text(path.read_bytes(), text):
                paths.append(str(path.relative_to(directory)))
    return paths
