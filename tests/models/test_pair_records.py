"""Records of a pair model: lists, equivalent spellings, batch parsing and deletions."""

import json

import numpy as np
import pytest

from eigenstream.errors import InvalidInputError
from eigenstream.kernels.string_table import StringArray
from eigenstream.models import pairs, registry
from eigenstream.models.pairs.deletion import list_patterns
from eigenstream.models.pairs.encoder import PairEncoder
from eigenstream.models.pairs.spellings import PairSymbolTable
from eigenstream.schemas.recommendations import RecommendQuery
from eigenstream.schemas.records import PairDeletion
from eigenstream.schemas.settings import PairSettings
from tests.support.item_graph import compute_dense_graph

COMPOSED, DECOMPOSED = "cr\u00e8me", "cre\u0300me"
ENCODER = PairEncoder(PairSettings())


def create_model(records, **settings):
    return pairs.PairModel.create(PairSettings(**settings)).learn(records)


def encode_records(records):
    return ENCODER.encode_batch([ENCODER.parse_fields(record) for record in records])


def encode_deletion(**fields):
    return ENCODER.encode_batch(list_patterns(PairDeletion(**fields)))


def read_table(model):
    history, words, counts = model.counts.list_events()
    keys = zip(model.left.get_terms(history[0]), model.right.get_terms(words), strict=True)
    return dict(zip(keys, counts.tolist(), strict=True))


def list_scores(model, **fields):
    result = pairs.recommend_items(model, RecommendQuery(limit=100, **fields))
    return {entry.item: entry.score for entry in result.items}


def test_list_equals_separate_records():
    features = {"left": {"x": 2.0, "y": 1.0}, "right": "tea"}
    listed = create_model([{"left": "a", "right": ["tea", 7, "tea"], "count": 2}, features], half_life=10)
    separate = create_model(["a\ttea\t2", "a\t7\t2", "a\ttea\t2", features], half_life=10)
    assert (read_table(listed), listed.observations) == (read_table(separate), 7)


@pytest.mark.parametrize(
    ("left", "right"), [("a", []), ("a", [["b"]]), ("a", ["b", ""]), (["a"], "b"), ({"a": 1}, ["b"])]
)
def test_invalid_list_is_rejected(left, right):
    with pytest.raises(InvalidInputError):
        create_model([{"left": left, "right": right}])


def test_batch_parser_agrees_with_record_parser():
    sides = ["a", " é ", "", 0, -3, 10**30, 1.0, True, None, ["a", 2], [], [""], [True], "\ud800"]
    records = [{"left": "a", "right": side} for side in sides] + [{"left": "a", "right": "b", "other": 1}]
    records += [{"left": 1, "right": "b", "count": count} for count in (2, 0.5, 0, -1, "2", True, 1e16)]
    texts = [text for text in map(json.dumps, records) if ENCODER.parse_valid_batch([text], False)]
    assert len(texts) == 9
    assert ENCODER.parse_valid_batch(texts, False) == list(map(ENCODER.parse_json, texts))


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        ([[DECOMPOSED, COMPOSED]], COMPOSED),
        ([[COMPOSED], [DECOMPOSED]], COMPOSED),
        ([[DECOMPOSED], [COMPOSED]], DECOMPOSED),
    ],
)
def test_equivalent_spellings_are_one_symbol(writes, expected):
    model = create_model([])
    for spellings in writes:
        model = model.learn([f"{spelling}\t{spelling}" for spelling in spellings])
    assert read_table(model) == {(expected, expected): 2}
    for spelling in (COMPOSED, DECOMPOSED):
        assert list_scores(model, user=spelling) == {}
        assert read_table(model.apply_batches([encode_deletion(right=[spelling])])) == {}


def test_stored_spellings_remain_distinct():
    spellings = StringArray.from_texts([DECOMPOSED, COMPOSED])
    symbols, _ = PairSymbolTable(1).add_counts(spellings, np.ones(2))
    assert symbols.find_ids(symbols.unify_spellings(spellings)).tolist() == [0, 1]


@pytest.mark.parametrize("seed", range(4))
def test_deletions_leave_model_of_surviving_records(seed):
    rng, batches, expected = np.random.default_rng(seed), [], {}

    def draw_pair():
        return f"user-{rng.integers(12):02}", f"item-{rng.integers(10):02}"

    for _ in range(6):
        added = [draw_pair() for _ in range(15)]
        batches.append(encode_records({"left": left, "right": right} for left, right in added))
        for pair in added:
            expected[pair] = expected.get(pair, 0) + 1
        (user, item), (left, right) = draw_pair(), added[0]
        deletions = [
            {"left": [user]},
            {"right": [item, "unknown"]},
            {"pairs": [{"left": left, "right": right}]},
        ]
        batches += [encode_deletion(**deletion) for deletion in deletions]
        expected = {
            pair: count
            for pair, count in expected.items()
            if pair[0] != user and pair[1] != item and pair != added[0]
        }
    model = create_model([])
    for start, stop in [(0, split := rng.integers(len(batches))), (split, len(batches))]:
        model = model.apply_batches(batches[start:stop])
        model = (
            registry.restore_and_validate(model.settings.model_dump(), *model.to_state()) if stop else model
        )
    assert (read_table(model), model.observations) == (expected, sum(expected.values()))
    assert item not in list_scores(model, items=[])

    model = registry.restore_and_validate(model.settings.model_dump(), *model.settled().to_state())
    fresh = create_model([f"{left}\t{right}\t{count}" for (left, right), count in expected.items()]).settled()
    for left, _ in expected:
        assert list_scores(model, user=left) == pytest.approx(list_scores(fresh, user=left), abs=1e-4)
    stored = b"".join(array.tobytes() for part in model.to_state().parts.values() for array in part.values())
    assert user.encode() not in stored
    assert item.encode() not in stored


def test_deleted_user_stops_linking_items_at_once():
    model = create_model(["a\ttea", "a\tsecret", "b\tsecret", "c\ttea", "c\tjam"]).settled()
    deleted = model.apply_batches([encode_deletion(left=["a"])])
    assert deleted.has_discarded_text(model, 1)
    assert not deleted.learn(["d\ttea"]).has_discarded_text(deleted, 1)
    for version in (deleted, deleted.erase_removed()):
        graph = compute_dense_graph(version)
        tea, jam, secret = version.right.find_ids(StringArray.from_texts(["tea", "jam", "secret"]))
        assert graph[tea, [jam, secret]] == pytest.approx([0.1, 0], abs=1e-7)


@pytest.mark.parametrize("settings", [{}, {"half_life": 5}, {"weighting": "none"}])
def test_model_learns_again_after_everything_is_deleted(settings):
    model = create_model(["a\ttea", "b\ttea", "b\tjam"], **settings)
    for emptied in [deleted := model.apply_batches([encode_deletion(left=["a", "b"])]), deleted.settled()]:
        assert emptied.vocabulary_size == 0
        assert settings.get("weighting") or list_scores(emptied, user="a") == {}
        assert read_table(emptied.learn(["a\tjam"]).settled()).keys() == {("a", "jam")}


def test_deletion_erases_records_of_dead_letter():
    model = create_model([])
    unapplied = encode_records(
        [{"left": "a", "right": ["tea", COMPOSED, "jam"]}, {"left": "b", "right": "tea"}]
    )
    assert model.supersede_batch(unapplied, [encode_deletion(left=["c"]), unapplied]) is None
    updated = model.supersede_batch(
        unapplied, [encode_deletion(left=["b"]), encode_deletion(right=[DECOMPOSED])]
    )
    assert (updated["left"].tobytes(), updated["right"].tobytes()) == (b"a", b"teajam")
    assert read_table(model.apply_batches([updated])) == {("a", "tea"): 1, ("a", "jam"): 1}
