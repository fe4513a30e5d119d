"""Locate and corrupt the files of a data directory."""

from eigenstream.storage.store import Store


def get_part_path(data_directory, model_name, role):
    file = Store(data_directory).get_version_store(model_name).get_latest_manifest().parts[role]
    return data_directory / "models" / model_name / "parts" / file


def flip_bit(path, offset=None):
    """Change the file in place, by default in its middle."""
    offset = path.stat().st_size // 2 if offset is None else offset
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))
