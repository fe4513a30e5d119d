"""The options that control how files are read."""

from dataclasses import dataclass
from typing import Literal

FileFormat = Literal[
    "jsonl", "json", "csv", "tsv", "xlsx", "parquet", "text", "lines", "paragraphs", "html", "pdf", "docx"
]
DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]


@dataclass(frozen=True)
class ReaderOptions:
    """The options of ``eigenstream ingest`` that readers use. None selects the file's default."""

    kind: str = "documents"
    format: FileFormat | None = None
    text_columns: tuple[str, ...] = ()
    id_column: str | None = None
    left_column: str | None = None
    right_column: str | None = None
    count_column: str | None = None
    string_columns: tuple[str, ...] = ()
    number_columns: tuple[str, ...] = ()
    delimiter: str | None = None
    header: bool = True
    quotes: bool = True
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    sheet: str | None = None
    chunk_size: int | None = None
    """The maximum length of a passage in characters. With 0, a file is one record without metadata."""
    tokenized: bool = False
