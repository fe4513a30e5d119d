"""Half-lives of pair and n-gram models under an endless stream."""

import numpy as np
import pytest

from eigenstream.kernels.string_table import StringArray
from eigenstream.models import pairs
from eigenstream.schemas.predictions import PredictionQuery
from tests.support import corpora
from tests.support.count_models import create_model
from tests.support.models import learn_in_batches, measure_state_bytes, round_trip, round_trip_and_validate

ONE_PASS = {"store": False, "weighting": "none"}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("pairs", {}), ("pairs", ONE_PASS), ("pairs", ONE_PASS | {"random_indexing": 32}), ("ngrams", {})],
)
def test_state_levels_off_under_ever_new_symbols(kind, settings, monkeypatch):
    monkeypatch.setattr(pairs.training, "MAX_SMALL_NONZEROS", 0)
    model, sizes = create_model(kind, rank=4, half_life=20, **settings), []
    for start in range(0, 2400, 200):
        model = round_trip(model.learn([f"u{index}\ti{index // 3}" for index in range(start, start + 200)]))
        sizes.append(measure_state_bytes(model))
    round_trip_and_validate(model)
    assert max(sizes[6:]) < 1.2 * max(sizes[:6])
    symbols = model.symbol_tables[0]
    assert (symbols.find_ids(StringArray.from_texts(["u0", "u2399"])) >= 0).tolist() == [False, True]
    assert symbols.size < 1500


def test_one_pass_residual_estimate_survives_renumbering(monkeypatch):
    monkeypatch.setattr(pairs.training, "MAX_SMALL_NONZEROS", 0)
    records = [f"u{index // 50}\ti{index // 100}" for index in range(3000)]
    model = learn_in_batches(250, create_model("pairs", rank=2, half_life=30, **ONE_PASS), records).settled()
    assert model.id_generation > 1
    assert model.get_progress().residual < 1e-3


def test_ngram_counts_halve_with_each_half_life_of_sentences():
    model = learn_in_batches(
        3, create_model("ngrams", order=3, half_life=4), ["old words"] + ["new text"] * 8
    )
    old, words = model.vocabulary.find_ids(StringArray.from_texts(["old", "words"]))
    history = np.array([[old], [0]], np.int32)
    assert model.counts.read_raw_counts(history, np.array([words])) == pytest.approx([0.25])
    assert model.word_frequencies[old] == pytest.approx(0.25)


def test_decayed_ngram_model_is_tuned_and_normalized():
    records = corpora.to_token_records(corpora.generate_sentences(2400))
    model = learn_in_batches(800, create_model("ngrams", rank=12, half_life=1000), records).settled()
    round_trip_and_validate(model)
    assert model.tuning.held_out_losses.low_rank < model.tuning.held_out_losses.kneser_ney
    predictor, history = (
        model.get_predictor(PredictionQuery()),
        np.arange(1, 21, dtype=np.int32).reshape(2, -1),
    )
    unknown = predictor.score_events(history, np.full(10, -1, np.int32)).probabilities
    np.testing.assert_allclose(predictor.compute_distributions(history).sum(axis=1) + unknown, 1, atol=1e-5)
