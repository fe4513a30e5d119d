"""Read JSON and JSON Lines."""

from collections.abc import Iterator
from itertools import chain, islice

from pydantic_core import from_json

from eigenstream.readers import json_values, records
from eigenstream.readers.json_records import SAMPLE_SIZE, RecordConverter
from eigenstream.readers.options import ReaderOptions
from eigenstream.readers.records import ReaderItem, ReaderMessage, RecordChunk
from eigenstream.readers.sources import DOS_EOF, InputFile
from eigenstream.schemas.fields import MAX_RECORD_CHARACTERS
from eigenstream.streams import split_lines

BLOCK_BYTES = 1 << 19
"""The lines that this many bytes complete are parsed as one block."""
_PADDING = f" \t{DOS_EOF}".encode()


def read_json(source: InputFile, options: ReaderOptions) -> Iterator[RecordChunk | ReaderMessage]:
    items = json_values.iter_values(source.iter_text())
    sample = list(islice(items, 1 if source.is_pipe else SAMPLE_SIZE))
    converter = RecordConverter(source, options, sample)
    yield from converter.notes
    yield from records.group_records(source, converter.convert_items(chain(sample, items)))


def _parse_line(line_number: int, line: bytes) -> ReaderItem:
    try:
        return line_number, from_json(line, allow_inf_nan=False, cache_strings="keys"), line
    except ValueError:
        # This raises again unless NaN or Infinity was the only cause.
        from_json(line)
        return line_number, json_values.DECODER.decode(line.decode())


def _parse_lines(source: InputFile, first_number: int, lines: list[str]) -> Iterator[ReaderItem]:
    for line_number, line in enumerate(lines, first_number):
        try:
            if encoded := line.encode().strip(_PADDING):
                yield _parse_line(line_number, encoded)
        except UnicodeEncodeError:
            yield ReaderMessage(source.name, line_number, records.INVALID_ENCODING_MESSAGE)
        except ValueError as error:
            if not line.isspace():
                detail = f"the line is not valid JSON: {error}".replace(" line 1 column ", " column ")
                yield ReaderMessage(source.name, line_number, detail)


def read_json_lines(source: InputFile, options: ReaderOptions) -> Iterator[RecordChunk | ReaderMessage]:
    # ``ingest`` recognizes a sent record by a hash of its bytes, so this condition must stay stable.
    allows_verbatim = source.encoding in ("utf-8", "utf-8-sig") and "\n" in source.sample
    blocks = split_lines(source.iter_text(BLOCK_BYTES), MAX_RECORD_CHARACTERS)
    sampled_blocks, sample = [], list[ReaderItem]()
    while len(sample) < (1 if source.is_pipe else SAMPLE_SIZE) and (block := next(blocks, None)):
        sampled_blocks.append(block)
        sample += islice(_parse_lines(source, *block), SAMPLE_SIZE - len(sample))
    converter = RecordConverter(source, options, sample)
    yield from converter.notes
    for block in chain(sampled_blocks, blocks):
        items = converter.convert_items(_parse_lines(source, *block), allows_verbatim)
        yield from records.group_records(source, items, is_buffered=True)
