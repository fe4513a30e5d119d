"""Pydantic schemas of settings, records, queries and responses."""

from pydantic import ConfigDict

SCHEMA_CONFIG = ConfigDict(use_attribute_docstrings=True)


def configure_for_fast_import() -> None:
    """Make the schemas that are imported from now on omit their fields' descriptions, and build on first use.

    Only the OpenAPI document shows the descriptions, and reading them from the source is most of the import.
    """
    SCHEMA_CONFIG.update(ConfigDict(use_attribute_docstrings=False, defer_build=True))
