"""The handle for one model: its lifecycle, writes, snapshots, export and import."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal, Self, TypedDict, Unpack, overload

from eigenstream.client import writes
from eigenstream.client.handle import drop_none_values, encode_path_segment, validate_name
from eigenstream.client.queries import QueryMethods, Side
from eigenstream.client.recommendations import RecommendationMethods, Symbol, Symbols, list_symbols
from eigenstream.client.writes import InputRecord, WriteResult
from eigenstream.conversion.records import convert_pair_inputs, convert_record, iter_records
from eigenstream.schemas.documents import DeletionPreview
from eigenstream.schemas.kinds import DEFAULT_KIND, KindName
from eigenstream.schemas.reports import (
    Convergence,
    Description,
    SetAsideBatch,
    SetAsideBatches,
    SourceProgress,
)
from eigenstream.schemas.snapshots import Snapshot, SnapshotList

ExportFormat = Literal["npz", "word2vec", "arpa", "archive"]
PathOrFile = str | os.PathLike[str] | IO[bytes]
DocumentIds = Iterable[str | int] | None
FilterArgument = Mapping[str, Any] | None
BatchCallback = Callable[[WriteResult], None] | None

_UPLOAD_CHUNK_BYTES = 1 << 20


@contextmanager
def _write_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces ``path`` on success. Open a device or a pipe directly."""
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    temporary_path = path.with_name(f".{path.name}.{writes.generate_idempotency_key()[:8]}")
    try:
        with temporary_path.open("xb") as file:
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _open_source(source: PathOrFile) -> AbstractContextManager[IO[bytes]]:
    """Open ``source`` if it is a path. A file object is not closed on exit."""
    return Path(source).open("rb") if isinstance(source, str | os.PathLike) else nullcontext(source)


def _open_target(target: PathOrFile) -> AbstractContextManager[IO[bytes]]:
    """Open ``target`` if it is a path. A file object is not closed on exit."""
    return _write_atomically(Path(target)) if isinstance(target, str | os.PathLike) else nullcontext(target)


class SettingsChanges(TypedDict, total=False):
    rank: int | None
    tolerance: float | None
    language: str | None


class RemoteModel(QueryMethods, RecommendationMethods):
    """A handle that ``Client.model`` returns. It caches no model state, so it is never stale."""

    def create(self, kind: KindName = DEFAULT_KIND, **settings: Any) -> Self:
        """Create the model if it is absent. Raise ``ConflictError`` if it exists with other settings."""
        self._connection.send_request("PUT", self._path, {"kind": kind} | settings)
        return self

    def describe(self) -> Description:
        return self._get_resource(Description, "")

    def update(self, **changes: Unpack[SettingsChanges]) -> Description:
        """Change settings. A ``language`` of None turns stemming and stop words off."""
        return self._connection.fetch_json(Description, "PATCH", self._path, changes)

    def delete(self) -> None:
        """Delete the model and its snapshots."""
        self._connection.send_request("DELETE", self._path, idempotent=False)

    def add_documents(
        self, records: Iterable[InputRecord], *, wait: bool = False, on_batch: BatchCallback = None
    ) -> WriteResult:
        """Add ``records``, each a text, a list of tokens, or a mapping with the fields of a document.

        With ``wait``, return once queries see them. ``on_batch`` is called on another thread with each
        batch's result. Generated ids then go only to it, so that an unbounded write uses constant memory.
        """
        return self._add_records("documents", records, wait, on_batch)

    def add_pairs(
        self, records: Iterable[InputRecord], *, wait: bool = False, on_batch: BatchCallback = None
    ) -> WriteResult:
        """Add ``records``, each ``(left, right)``, ``(left, right, count)``, or a mapping of those fields."""
        return self._add_records("pairs", records, wait, on_batch)

    def add_sentences(
        self, records: Iterable[InputRecord], *, wait: bool = False, on_batch: BatchCallback = None
    ) -> WriteResult:
        """Add ``records``, each a text of one or more sentences, or one sentence as a list of tokens."""
        return self._add_records("sentences", records, wait, on_batch)

    def write_batch(
        self,
        route: str,
        ndjson: bytes,
        key: str | None,
        wait: bool = False,
        *,
        source: str | None = None,
        batch: int | None = None,
    ) -> WriteResult:
        """Send one request under the idempotency ``key``, for retries that outlive this process.

        Without a key a retry may be applied twice, which is harmless only for stored documents with ids.
        With a ``source``, the model records the number ``batch``, which ``source_progress`` returns.
        """
        parameters = drop_none_values(wait=wait, source=source, batch=batch)
        return writes.write_batch(self._connection, f"{self._path}/{route}", ndjson, key, parameters)

    def source_progress(self, source: str) -> SourceProgress:
        """Return the last batch of ``source`` that the model contains."""
        return self._get_resource(SourceProgress, f"/sources/{encode_path_segment(source)}")

    def update_metadata(
        self, id: str | int, metadata: Mapping[str, Any], *, wait: bool = False
    ) -> WriteResult:
        """Merge ``metadata`` into the document's metadata. A None value removes a field."""
        return self._send_edit("PATCH", f"documents/{encode_path_segment(id)}", {"metadata": metadata}, wait)

    def delete_document(self, id: str | int, *, wait: bool = False) -> WriteResult:
        return self._send_edit("DELETE", f"documents/{encode_path_segment(id)}", None, wait)

    @overload
    def delete_documents(
        self,
        ids: DocumentIds = None,
        *,
        filter: FilterArgument = None,
        wait: bool = False,
        dry_run: Literal[False] = False,
    ) -> WriteResult: ...

    @overload
    def delete_documents(
        self,
        ids: DocumentIds = None,
        *,
        filter: FilterArgument = None,
        wait: bool = False,
        dry_run: Literal[True],
    ) -> DeletionPreview: ...

    def delete_documents(
        self,
        ids: DocumentIds = None,
        *,
        filter: FilterArgument = None,
        wait: bool = False,
        dry_run: bool = False,
    ) -> WriteResult | DeletionPreview:
        """Delete by ``ids``, or all documents that match ``filter``. With ``dry_run``, only count them."""
        if dry_run:
            return self._post_query(
                DeletionPreview, "/documents/delete", ids=ids, filter=filter, dry_run=True
            )
        return self._send_edit("POST", "documents/delete", drop_none_values(ids=ids, filter=filter), wait)

    def delete_pairs(
        self,
        pairs: Iterable[tuple[Symbol, Symbol]] | None = None,
        *,
        left: Symbols | None = None,
        right: Symbols | None = None,
        wait: bool = False,
    ) -> WriteResult:
        """Delete single ``pairs``, or all pairs of the users ``left``, or all of the items ``right``."""
        pair_objects = None if pairs is None else convert_pair_inputs(pairs)
        body = drop_none_values(pairs=pair_objects, left=list_symbols(left), right=list_symbols(right))
        return self._send_edit("POST", "pairs/delete", body, wait)

    def delete_sentences(self, records: Iterable[InputRecord], *, wait: bool = False) -> WriteResult:
        """Subtract ``records``, as ``add_sentences`` takes them. If one was never sent, nothing changes."""
        body = [convert_record(record, False) for record in iter_records(records, False)]
        return self._send_edit("POST", "sentences/delete", body, wait)

    def convergence(self, *, wait_s: float = 0) -> Convergence:
        """Wait up to ``wait_s`` until all accepted writes are learned. Check ``state`` for the result."""
        return self._connection.fetch_json(
            Convergence,
            "GET",
            f"{self._path}/convergence",
            params={"wait": wait_s},
            timeout=wait_s + self._connection.timeout_s,
        )

    def watch(self) -> Iterator[Convergence]:
        """Yield the current report and each change, until the model is deleted or the service stops."""
        with self._connection.open_stream(f"{self._path}/convergence/events") as response:
            partial_line = b""
            # iter_lines would also split at U+2028 and similar separators, which JSON leaves unescaped.
            for chunk in response.iter_bytes():
                *lines, partial_line = (partial_line + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(b"data:"):
                        yield self._connection.parse_json(Convergence, line.removeprefix(b"data:"))

    def resend_set_aside(self) -> list[SetAsideBatch]:
        """Resend the dead letters (batches that crashed the learner), and return them."""
        path = f"{self._path}/set-aside/resend"
        return self._connection.fetch_json(SetAsideBatches, "POST", path, idempotent=False).batches

    def discard_set_aside(self) -> list[SetAsideBatch]:
        """Discard the dead letters (batches that crashed the learner), and return them."""
        path = f"{self._path}/set-aside"
        return self._connection.fetch_json(SetAsideBatches, "DELETE", path, idempotent=False).batches

    def take_snapshot(self, name: str) -> Snapshot:
        """Save the version that queries currently see as the snapshot ``name``."""
        path = f"{self._path}/snapshots"
        return self._connection.fetch_json(Snapshot, "POST", path, {"name": name}, idempotent=False)

    def at(self, snapshot: str) -> Self:
        """Return a read-only handle for ``snapshot``."""
        return type(self)(self._connection, f"{self.name.partition('@')[0]}@{snapshot}")

    def snapshots(self) -> list[Snapshot]:
        return self._get_resource(SnapshotList, "/snapshots").snapshots

    def snapshot(self, name: str) -> Snapshot:
        return self._get_resource(Snapshot, f"/snapshots/{validate_name(name)}")

    def delete_snapshot(self, name: str) -> None:
        self._connection.send_request(
            "DELETE", f"{self._path}/snapshots/{validate_name(name)}", idempotent=False
        )

    def export(
        self,
        target: PathOrFile,
        format: ExportFormat = "archive",
        *,
        side: Side | None = None,
        singular_value_exponent: float | None = None,
    ) -> int:
        """Stream one version to ``target``, a path or a binary file, and return the version number.

        Warn if the model is corrupt, so that the archive lacks some documents.
        """
        parameters = drop_none_values(
            format=format, side=side, singular_value_exponent=singular_value_exponent
        )
        with (
            self._connection.open_stream(f"{self._path}/export", params=parameters) as response,
            _open_target(target) as file,
        ):
            for chunk in response.iter_bytes():
                file.write(chunk)
        if omitted_count := response.headers.get("Eigenstream-Omitted-Documents"):
            warnings.warn(
                f"model {self.name} is corrupt, and the archive omits {omitted_count} of its documents",
                stacklevel=2,
            )
        return int(response.headers["Eigenstream-Version"])

    def import_archive(self, source: PathOrFile) -> Description:
        """Create this model, which must not exist, from the exported archive ``source``."""
        with _open_source(source) as file:
            return self._connection.fetch_json(
                Description,
                "POST",
                f"{self._path}/import",
                content=iter(partial(file.read, _UPLOAD_CHUNK_BYTES), b""),
                headers={"Content-Type": "application/x-tar"},
                idempotent=False,
            )

    def _add_records(
        self, route: str, records: Iterable[InputRecord], wait: bool, on_batch: BatchCallback
    ) -> WriteResult:
        return writes.BatchedWrite(partial(self.write_batch, route), wait, on_batch).send_records(
            records, route
        )

    def _send_edit(self, method: str, route: str, body: Any, wait: bool) -> WriteResult:
        path = f"{self._path}/{route}"
        headers = {"Idempotency-Key": writes.generate_idempotency_key()}
        response = self._connection.send_request(method, path, body, headers=headers, params={"wait": wait})
        return writes.parse_write_result(self._connection, response)
