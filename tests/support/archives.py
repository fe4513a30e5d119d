"""Unpack and pack archives without the product's own code."""

import hashlib
import io
import tarfile


def read_members(content):
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return {
            member.name: archive.extractfile(member).read()
            for member in archive
            if member.name != "SHA256SUMS"
        }


def pack_archive(files):
    """Return an archive of ``files`` with valid checksums, so that only later checks can reject it."""
    checksums = "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files.items())
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in (files | {"SHA256SUMS": checksums.encode()}).items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return buffer.getvalue()
