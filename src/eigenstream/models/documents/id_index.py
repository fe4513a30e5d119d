"""An index from document ids to sequence numbers, so that a write need not probe every segment."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from eigenstream.kernels.csr import lengths_to_offsets, offsets_to_row_indices
from eigenstream.kernels.jit import Int64Array
from eigenstream.kernels.string_hash import hash_strings
from eigenstream.kernels.string_table import StringArray
from eigenstream.models.documents.segment import Segment
from eigenstream.models.parts import Part, push_level

MAX_UNINDEXED_SEGMENTS = 32


def _find_segment(segments: Sequence[Segment], sequence: int) -> int:
    """Return the index of the first segment that reaches ``sequence``."""
    return bisect_left(segments, sequence, key=lambda segment: segment.span.last_sequence)


def _build_level(hashes: Int64Array, sequences: Int64Array, stop: int) -> Part:
    order = np.argsort(hashes, kind="stable")
    return {"hashes": hashes[order].astype(np.int32), "sequences": sequences[order], "stop": np.array([stop])}


def _merge_levels(levels: Sequence[Part]) -> Part:
    hashes, sequences = (
        np.concatenate([level[name] for level in levels]) for name in ("hashes", "sequences")
    )
    return _build_level(hashes, sequences, levels[-1]["stop"].item())


@dataclass(frozen=True)
class IdIndex:
    """Levels of sorted id hashes. An entry may be a collision or a removed document, so verify it."""

    levels: tuple[Part, ...] = ()

    @property
    def stop(self) -> int:
        """The index covers the documents with a lower sequence number."""
        return int(self.levels[-1]["stop"][0]) if self.levels else 0

    def _find_sequences(self, ids: StringArray) -> tuple[Int64Array, Int64Array]:
        """Return pairs of an index into ``ids`` and the sequence number of a document that may have it."""
        hashes = hash_strings(*ids).astype(np.int32)
        id_indices, sequences = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for level in self.levels:
            starts, stops = (
                level["hashes"].searchsorted(hashes),
                level["hashes"].searchsorted(hashes, "right"),
            )
            offsets = lengths_to_offsets(stops - starts)
            matches = offsets_to_row_indices(offsets).astype(np.int64)
            id_indices.append(matches)
            sequences.append(level["sequences"][(starts - offsets[:-1])[matches] + np.arange(len(matches))])
        return np.concatenate(id_indices), np.concatenate(sequences)

    def iter_candidates(
        self, segments: Sequence[Segment], ids: StringArray
    ) -> Iterator[tuple[int, Int64Array | None]]:
        """Yield the index of each segment that may contain ``ids``, and which of them. None means any."""
        first_unindexed = _find_segment(segments, self.stop)
        if self.levels:
            indices_by_segment = defaultdict(list)
            for id_index, sequence in zip(*map(np.ndarray.tolist, self._find_sequences(ids)), strict=True):
                indices_by_segment[_find_segment(segments, sequence)].append(id_index)
            for segment_index, id_indices in indices_by_segment.items():
                if segment_index < first_unindexed:
                    yield segment_index, np.array(id_indices)
        for segment_index in range(first_unindexed, len(segments)):
            yield segment_index, None

    def add_segments(self, segments: Sequence[Segment]) -> "IdIndex":
        """Return the index extended to all ``segments``, if it lacks more than ``MAX_UNINDEXED_SEGMENTS``."""
        unindexed = segments[_find_segment(segments, self.stop) :]
        if len(unindexed) <= MAX_UNINDEXED_SEGMENTS:
            return self
        hashes, sequences = [], []
        for segment in unindexed:
            is_new = segment.is_live & (segment.documents.sequence >= self.stop)
            hashes.append(hash_strings(*segment.documents.batch.ids)[is_new])
            sequences.append(segment.documents.sequence[is_new])
        stop = segments[-1].span.last_sequence + 1
        levels = [*self.levels, _build_level(np.concatenate(hashes), np.concatenate(sequences), stop)]
        return IdIndex(push_level(levels, lambda level: len(level["hashes"]), _merge_levels))

    def erase_removed(self, segments: Sequence[Segment]) -> "IdIndex":
        """Return the index without the entries of documents that are not live in ``segments``."""
        if not self.levels:
            return self
        live_sequences = np.concatenate(
            [np.zeros(0, np.int64), *(segment.documents.sequence[segment.is_live] for segment in segments)]
        )

        def erase_from_level(level: Part) -> Part:
            if (is_live := np.isin(level["sequences"], live_sequences)).all():
                return level
            return {**level, "hashes": level["hashes"][is_live], "sequences": level["sequences"][is_live]}

        return IdIndex(tuple(map(erase_from_level, self.levels)))
