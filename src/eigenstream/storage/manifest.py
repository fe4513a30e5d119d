"""The JSON file that defines one version of a model: its settings, its parts and its offset in the log."""

import json
import secrets
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json
from xxhash import xxh3_64_hexdigest

from eigenstream.errors import CorruptionError
from eigenstream.storage.log.base import Stream
from eigenstream.storage.migrations import CURRENT_FORMAT, upgrade_manifest, validate_format
from eigenstream.storage.source_positions import SourcePosition


def generate_token() -> str:
    return secrets.token_hex(8)


class ModelSize(NamedTuple):
    observations: float
    vocabulary_size: int


class DeadLetter(NamedTuple):
    """Records ``start`` to ``stop`` of the log, which crashed the learner and were skipped."""

    start: int
    stop: int
    cause: str


class Corruption(NamedTuple):
    """Parts of a version that have failed verification."""

    files: tuple[str, ...]
    data_loss: str | None
    """A description of the unrecoverable data. None if a worker can rebuild the model."""


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    version: int
    identity: str = Field(default_factory=generate_token)
    """Distinguishes this model from earlier ones of the same name."""
    lineage: str = Field(default_factory=generate_token)
    """Unlike ``identity``, it survives export and import."""
    epoch: str = Field(default_factory=generate_token)
    """Names the model's stream. It changes only if the log loses that stream."""
    replication_id: str = ""
    """The history of the log's server to which ``offset`` refers."""
    offset: int = 0
    """How many records of the log this version includes."""
    source_positions: dict[str, SourcePosition] = {}
    settings: dict[str, Any] = {}
    scalar_state: dict[str, Any] = {}
    """The model's state, apart from its arrays."""
    parts: dict[str, str] = {}
    """The file name of each part, by role."""
    size: ModelSize | None = None
    """Lets a model be listed without its parts being fetched. None until a worker publishes it."""
    fencing_token: int = 0
    """The version in which the current worker claimed the model."""
    settled: bool = True
    """False while the worker has more to do for this version than apply later records."""
    refining: bool = False
    """Whether a refinement is running."""
    failure: str | None = None
    """Why writes are not being applied."""
    refinement_failure: str | None = None
    """Why the last refinement under these settings failed."""
    dead_letters: tuple[DeadLetter, ...] = ()
    claim_count: int = 0
    """How many times workers have claimed the model with a backlog since ``offset`` last advanced."""
    interrupted_refinements: int = 0
    """How many consecutive refinements were interrupted by the death of their worker."""
    corruption: Corruption | None = None
    deleted: bool = False

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        corruption = state["corruption"]
        return cls(
            name=state["name"],
            version=state["version"],
            identity=state["identity"],
            lineage=state["lineage"],
            epoch=state["epoch"],
            replication_id=state["replication_id"],
            offset=state["offset"],
            source_positions=state["source_positions"],
            settings=state["settings"],
            scalar_state=state["facts"],
            parts=state["parts"],
            size=state["size"],
            fencing_token=state["fence"],
            settled=state["settled"],
            refining=state["refining"],
            failure=state["failure"],
            refinement_failure=state["replay_failure"],
            dead_letters=tuple(
                DeadLetter(batch["start"], batch["stop"], batch["cause"]) for batch in state["set_aside"]
            ),
            claim_count=state["claims"],
            interrupted_refinements=state["replays_cut"],
            corruption=corruption and Corruption(tuple(corruption["files"]), corruption["data_loss"]),
            deleted=state["deleted"],
        )

    def to_state(self) -> dict[str, Any]:
        corruption = self.corruption
        return {
            "format": CURRENT_FORMAT,
            "name": self.name,
            "version": self.version,
            "identity": self.identity,
            "lineage": self.lineage,
            "epoch": self.epoch,
            "replication_id": self.replication_id,
            "offset": self.offset,
            "source_positions": self.source_positions,
            "settings": self.settings,
            "facts": self.scalar_state,
            "parts": self.parts,
            "size": self.size,
            "fence": self.fencing_token,
            "settled": self.settled,
            "refining": self.refining,
            "failure": self.failure,
            "replay_failure": self.refinement_failure,
            "set_aside": [
                {"start": batch.start, "stop": batch.stop, "cause": batch.cause}
                for batch in self.dead_letters
            ],
            "claims": self.claim_count,
            "replays_cut": self.interrupted_refinements,
            "corruption": corruption and {"files": corruption.files, "data_loss": corruption.data_loss},
            "deleted": self.deleted,
        }

    @property
    def stream(self) -> Stream:
        return Stream(self.name, self.epoch, self.replication_id)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with ``changes``, whose names and types are validated."""
        return self.model_validate(self.__dict__ | changes)

    def create_successor(self, **changes: Any) -> Self:
        """Return the manifest of the next version, with ``changes`` applied."""
        if "settings" in changes:
            changes["refinement_failure"] = None
        return self.replace(**changes, version=self.version + 1)


def _prepend_checksum(fields: bytes) -> bytes:
    return b'{"checksum":"%s",%s' % (xxh3_64_hexdigest(fields).encode(), fields)


def encode_manifest(manifest: Manifest) -> bytes:
    """Return JSON whose first field is the XXH3-64 of all that follows the first comma."""
    return _prepend_checksum(to_json(manifest.to_state(), inf_nan_mode="null").removeprefix(b"{"))


def decode_manifest(content: bytes, origin: str) -> Manifest:
    """Verify and parse the output of ``encode_manifest``. ``origin`` names the manifest in errors."""
    try:
        fields = json.loads(content)
        validate_format(origin, fields["format"], CURRENT_FORMAT)
        if content != _prepend_checksum(content.partition(b",")[2]):
            raise CorruptionError(origin, "is corrupt (its checksum does not match)")
        return Manifest.from_state(upgrade_manifest(fields))
    except (ValueError, KeyError, TypeError) as error:
        raise CorruptionError(origin, "is corrupt (it is not a manifest)") from error
