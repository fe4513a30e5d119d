"""Choose the format of a file from the options, its suffix and its first bytes."""

import re

from eigenstream.errors import InvalidInputError
from eigenstream.readers.options import FileFormat, ReaderOptions
from eigenstream.readers.sources import InputFile

TEXT_SUFFIX_FORMATS: dict[str, FileFormat] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".html": "html",
    ".htm": "html",
    ".xhtml": "html",
}
_BINARY_SUFFIX_FORMATS: dict[str, FileFormat] = {
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".xlsb": "xlsx",
    ".xls": "xlsx",
    ".ods": "xlsx",
    ".docx": "docx",
}
_SIGNATURE_FORMATS: dict[str | None, FileFormat] = {"PDF": "pdf", "Parquet": "parquet"}
_BINARY_FORMATS = {*_BINARY_SUFFIX_FORMATS.values(), *_SIGNATURE_FORMATS.values()}
_JSON_PREFIX = re.compile(r'\s*(\{\s*"|\[\s*(\{|"|\[\s*["0-9]))')
_MULTILINE_JSON_PREFIX = re.compile(r"\s*(\[|\{\s*\n)")
_JSON_LINES_PREFIX = re.compile(r'\s*(\{.*\}[ \t]*\n|\[["0-9].*\][ \t]*\n\s*\[|\{.*\Z)')
_HTML_PREFIX = re.compile(r"\s*<(!doctype html|html)", re.IGNORECASE)
_MODEL_PATTERNS = {
    "a language model in ARPA format": re.compile(r"^\\data\\\s+ngram +1 *=", re.MULTILINE),
    "a list of vectors in word2vec format": re.compile(
        r"\A\d+ \d+\s+\S+( -?\d[\d.e-]*){2,} ?$", re.MULTILINE
    ),
}


def explain_binary_file(source: InputFile) -> str:
    """Return why no reader applies to the binary file ``source``, and the remedy."""
    match source.binary_format:
        case "ZIP":
            return "the file is a ZIP archive; unpack it, or add --format xlsx or --format docx if it is one"
        case "OLE":
            return "the file is an old or encrypted Office file; save it as xlsx or docx without a password"
        case "bzip2" | "Zstandard":
            return f"the file is compressed with {source.binary_format}; decompress it, or use gzip"
        case "PDF" | "Parquet":
            return f"the file is {source.binary_format}; omit --format"
    return (
        "the file is not text; save a spreadsheet as CSV and a document as plain text, or for UTF-16 or "
        "UTF-32 without a byte-order mark specify the encoding, such as --encoding utf-16-le"
    )


def _choose_text_format(source: InputFile, options: ReaderOptions) -> FileFormat:
    """Return the suffix's format. Content decides only if there is no suffix."""
    sample = source.sample.replace("\r", "\n")
    file_format = TEXT_SUFFIX_FORMATS.get(source.suffix)
    if not source.suffix and _JSON_PREFIX.match(sample):
        file_format = "json"
    if file_format in ("json", "jsonl"):
        # Each of the two is often saved under the other's suffix.
        may_be_multiline = file_format == "json" or _MULTILINE_JSON_PREFIX.match(sample)
        return "json" if may_be_multiline and not _JSON_LINES_PREFIX.match(sample) else "jsonl"
    if file_format:
        return file_format
    if _HTML_PREFIX.match(sample) and source.suffix in ("", *_BINARY_SUFFIX_FORMATS):
        if source.suffix:
            raise InvalidInputError(
                "the file is an HTML page despite its suffix; save it as xlsx, docx or CSV"
            )
        return "html"
    for description, pattern in _MODEL_PATTERNS.items():
        if pattern.search(sample[:1000]) and options.kind != "documents":
            raise InvalidInputError(
                f"the file is {description}, which cannot be learned from; ingest the text that it was "
                "trained on, or add --format lines to read its lines as they are"
            )
    has_table_options = options.text_columns or options.id_column or options.delimiter or not options.header
    if options.kind == "pairs" or (has_table_options and not source.in_directory):
        return "csv"
    return "text" if options.kind == "documents" and source.key and source.size else "lines"


def choose_format(source: InputFile, options: ReaderOptions) -> FileFormat | None:
    """Return the format to read ``source`` in, or None for a binary file that has no reader."""
    if not source.is_binary:
        return options.format or _choose_text_format(source, options)
    if options.format:
        return options.format if options.format in _BINARY_FORMATS else None
    if source.binary_format == "OLE" and source.suffix != ".xls":
        return None
    return _SIGNATURE_FORMATS.get(source.binary_format) or _BINARY_SUFFIX_FORMATS.get(source.suffix)
