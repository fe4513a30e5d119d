"""Validate the records of one kind of model, and encode them for the log."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from eigenstream.conversion.records import convert_record, iter_records
from eigenstream.errors import InvalidInputError, RejectedRecordsWarning
from eigenstream.models.parts import Part
from eigenstream.schemas.fields import explain_validation_error

EntryT = TypeVar("EntryT")


def validate_nonnegative(features: Mapping[str, float] | None, weighting: str) -> None:
    """Raise ``ValueError`` if one of ``features`` is negative and ``weighting`` requires counts."""
    if features and weighting != "none":
        for term, value in features.items():
            if value < 0:
                raise ValueError(
                    f"feature {term!r:.60} is {value}, but {weighting} weighting takes counts; "
                    "negative features need a model with weighting none"
                )


def _explain_error(error: ValueError) -> str:
    return (
        explain_validation_error(error.errors()[0])[1] if isinstance(error, ValidationError) else str(error)
    )


class RecordEncoder(ABC, Generic[EntryT]):
    """A parser of records into entries. It raises ``ValueError`` for a record that ``settings`` reject."""

    record_schema: ClassVar[type[BaseModel]]

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        # ``BaseModel``'s methods wrap this validator, which adds 20% to the time for a short record.
        self._validator = self.record_schema.__pydantic_validator__

    def parse_json(self, text: str) -> EntryT:
        return self._convert_record(self._validator.validate_json(text))

    def parse_fields(self, fields: Mapping[str, Any]) -> EntryT:
        return self._convert_record(self._validator.validate_python(fields))

    def parse_line(self, line: str) -> EntryT:
        """Parse one line of ``text/plain``."""
        return self.parse_fields({"text": line})

    def parse_valid_batch(self, texts: Sequence[str], is_plain_text: bool) -> list[EntryT] | None:
        """Parse ``texts`` faster than one at a time, or return None if any of them needs a full parse."""
        return None

    def parse_records(self, records: Iterable[Any]) -> list[EntryT]:
        """Parse Python objects, a data frame or a matrix. A string is a line of ``text/plain``.

        Invalid records are skipped with a warning. Raise ``InvalidInputError`` if none is valid.
        """
        is_pairs = self.settings.kind == "pairs"
        entries, causes = [], {}
        for number, record in enumerate(iter_records(records, is_pairs), 1):
            try:
                if isinstance(record, str):
                    entries.append(self.parse_line(record))
                else:
                    entries.append(self.parse_fields(convert_record(record, is_pairs)))
            except ValueError as error:
                causes[number] = _explain_error(error)
        if causes:
            first_error = f"Record {min(causes)}: {causes[min(causes)]}"
            if not entries:
                raise InvalidInputError(f"no record was accepted. {first_error}")
            message = f"{len(causes)} of {len(causes) + len(entries)} records were skipped. {first_error}"
            warnings.warn(RejectedRecordsWarning(message, causes), stacklevel=4)
        return entries

    @abstractmethod
    def _convert_record(self, record: Any) -> EntryT:
        """Return the entry that represents the validated ``record`` until it is encoded."""

    def find_missing_ids(self, entries: Sequence[EntryT]) -> list[int]:
        """Return the indices of the ``entries`` that need a generated id."""
        return []

    def assign_id(self, entry: EntryT, generated_id: str) -> EntryT:
        return entry

    @abstractmethod
    def encode_batch(self, entries: Sequence[EntryT]) -> Part:
        """Return ``entries`` as a batch for the log, which ``Model.apply_batches`` takes."""
