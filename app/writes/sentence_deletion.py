"""Append deletions of sentences to a model's log, if the model has all of them."""

import io

from eigenstream.app.catalog import Catalog, names
from eigenstream.app.catalog.backlog import wait_for_backlog
from eigenstream.app.request_body.decoding import BodyFormat, LineBatch
from eigenstream.app.request_body.memory_budget import MemoryReservation
from eigenstream.app.writes.ingestion import WriteRequest, create_model_encoder
from eigenstream.app.writes.line_errors import create_line_error
from eigenstream.errors import InvalidInputError, TooLargeError, UnavailableError
from eigenstream.models import registry
from eigenstream.models.ngrams import NgramModel
from eigenstream.models.ngrams.deletion import validate_deletion
from eigenstream.models.ngrams.text import Passage, SentenceDeletion, encode_passages

MAX_DELETED_CHARACTERS, MAX_DELETED_RECORDS = 16 << 20, 100_000


def _read_lines(body: bytes, body_format: BodyFormat) -> LineBatch:
    lines, character_count = LineBatch([], []), 0
    with MemoryReservation() as reservation:
        for batch in body_format.iter_lines(io.BytesIO(body), reservation):
            lines.extend(batch)
            character_count += sum(map(len, batch.texts))
            if character_count > MAX_DELETED_CHARACTERS or len(lines.texts) > MAX_DELETED_RECORDS:
                raise TooLargeError(
                    f"a deletion is limited to {MAX_DELETED_RECORDS} records and {MAX_DELETED_CHARACTERS} "
                    "characters; split it"
                )
    if not lines.texts:
        raise InvalidInputError(
            "the body has no records; send those to delete, as they were sent to /sentences"
        )
    return lines


def _validate_presence(catalog: Catalog, name: str, passages: list[Passage]) -> None:
    """Validate against every earlier write, since any of them can add or delete a sentence."""
    if not wait_for_backlog(catalog, name):
        raise UnavailableError(
            f"model {name} has earlier writes that a worker has yet to apply; retry shortly", code="busy"
        )
    model = catalog.get_version(name).model
    assert isinstance(model, NgramModel)
    validate_deletion(model, encode_passages(passages))


def submit_sentence_deletion(
    catalog: Catalog, name: str, body: bytes, body_format: BodyFormat, idempotency_key: str | None
) -> WriteRequest:
    manifest = catalog.get_manifest(names.validate_writable_name(name))
    registry.validate_kind(name, manifest.settings["kind"], "score")
    encoder, lines, passages = create_model_encoder(manifest, "ngrams"), _read_lines(body, body_format), []
    parse_record = encoder.parse_line if body_format.syntax == "text" else encoder.parse_json
    for line_number, line in zip(*lines, strict=True):
        try:
            passages.append(parse_record(line))
        except ValueError as error:
            line_error = create_line_error(line_number, line, error)
            raise InvalidInputError(
                f"nothing was deleted. Line {line_number}: {line_error.detail}", code=line_error.code
            ) from error
    write_request = WriteRequest(catalog, name, "ngrams", idempotency_key)
    # The prefix keeps a key that was used to send these lines from acknowledging their deletion.
    digest_lines = [f"delete {line}" for line in lines.texts]
    write_request.submit_records(
        digest_lines,
        list(map(SentenceDeletion, passages)),
        lambda: _validate_presence(catalog, name, passages),
    )
    return write_request
