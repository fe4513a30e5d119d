"""The supported range of stored formats, and the upgrade of older manifests and archives.

An upgrade happens in memory, on every read. The next ordinary commit writes the current format, so
a crash cannot leave a model half migrated. Arrays that need rewriting are left to the worker.
"""

from collections.abc import Callable
from typing import Any

from eigenstream.errors import UnsupportedFormatError

OLDEST_FORMAT = 1
CURRENT_FORMAT = 2

JsonFields = dict[str, Any]


def validate_format(origin: str, stored_format: object, newest_format: int) -> None:
    """Raise ``UnsupportedFormatError`` unless this release reads ``stored_format``."""
    if type(stored_format) is not int or not OLDEST_FORMAT <= stored_format <= newest_format:
        raise UnsupportedFormatError(
            f"{origin} is in format {stored_format!r:.20}, and this release reads up to format "
            f"{newest_format}; upgrade Eigenstream"
        )


def _is_nonempty_document_model(fields: JsonFields) -> bool:
    return bool(fields["facts"]) and fields["settings"]["kind"] == "documents"


def _upgrade_model_to_2(fields: JsonFields) -> JsonFields:
    """Add the fields that manifests and archives share."""
    upgraded: JsonFields = fields | {"lineage": fields.get("identity"), "source_positions": {}}
    if _is_nonempty_document_model(fields):
        # Format 1 has tokeniser 1, and does not record the stemmer.
        language = fields["settings"].get("language")
        facts = fields["facts"]
        corpus, fitted_changes = facts["corpus"], facts["fit"]["seen"]["changes"]
        # This is exact unless documents were removed since the last refinement, when it is a lower bound.
        clock = max(corpus["clock"] - (corpus["changes"] - fitted_changes), 0)
        corrected_changes = fitted_changes if facts["fit"]["measured"] else 0
        upgraded["facts"] = facts | {
            "analyzer": {"language": language, "version": None if language else "1"},
            "corpus": corpus | {"numbering": 0},
            "live": {
                "fit": None,
                "clock": clock,
                "corrected": corrected_changes,
                "estimated": corrected_changes,
            },
        }
    return upgraded


def _upgrade_manifest_to_2(fields: JsonFields) -> JsonFields:
    is_snapshot = "@" in fields["name"]
    # The worker must add document checksums, and erase metadata that format 1 left behind.
    needs_worker = _is_nonempty_document_model(fields) and not is_snapshot
    return _upgrade_model_to_2(fields) | {
        "replication_id": "",
        "corruption": None,
        "settled": fields["settled"] and not needs_worker,
    }


def _apply_upgrades(
    fields: JsonFields, upgrades: dict[int, Callable[[JsonFields], JsonFields]]
) -> JsonFields:
    for target_format in range(fields["format"] + 1, CURRENT_FORMAT + 1):
        fields = upgrades[target_format](fields) | {"format": target_format}
    return fields


def upgrade_manifest(fields: JsonFields) -> JsonFields:
    """Return the JSON ``fields`` of a manifest of any supported format in the current one."""
    return _apply_upgrades(fields, {2: _upgrade_manifest_to_2})


def upgrade_archive_index(fields: JsonFields) -> JsonFields:
    """Return the ``fields`` of an archive's ``model.json`` of any supported format in the current one."""
    return _apply_upgrades(fields, {2: _upgrade_model_to_2})
