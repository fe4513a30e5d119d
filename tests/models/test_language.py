"""Language detection, changes of language, and models that keep tokeniser 1."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from eigenstream.models import documents, registry
from eigenstream.models.documents import DocumentModel, reindex
from eigenstream.models.documents.analyzer import Analyzer
from eigenstream.schemas.queries import SearchQuery
from eigenstream.schemas.settings import DocumentSettings
from tests.support.models import round_trip

ENGLISH = "The printers in the office have stopped working, and nobody knows why."
GERMAN = "Die Drucker im Büro funktionieren nicht mehr, und niemand weiß warum."
RUSSIAN = "Принтеры в офисе перестали работать, и никто не знает почему."
JAPANESE = "事務所のプリンターが動かなくなりましたが、誰も理由を知りません。"


def build_model(texts, **settings):
    return DocumentModel.create(DocumentSettings(rank=4, **settings)).learn(texts)


def list_terms(model):
    registry.restore_and_validate(model.settings.model_dump(), *model.to_state())
    vocabulary = model.corpus.vocabulary
    return set(vocabulary.get_terms(vocabulary.get_all_totals().any(axis=0).nonzero()[0]))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, "auto"), ({"weighting": "none"}, None), ({"store": False}, None), ({"language": None}, None)],
)
def test_default_language_depends_on_weighting_and_store(settings, expected):
    assert DocumentSettings(**settings).language == expected


def test_auto_is_rejected_without_stored_text():
    with pytest.raises(ValidationError):
        DocumentSettings(store=False, language="auto")


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([ENGLISH + "\0\x1b\ufffe"], "english"),
        ([GERMAN] * 2000, "german"),
        ([RUSSIAN * 2000, ENGLISH], "russian"),
        ([JAPANESE], None),
        ([ENGLISH] * 1000 + [GERMAN] * 1000, None),
        (["12 34"], None),
        ([{"tokens": ENGLISH.split()}], None),
    ],
)
def test_language_is_that_of_most_of_the_text(records, expected):
    model = build_model(records)
    assert (model.corpus.analyzer.language, model.needs_reindex) == (expected, False)


def test_write_that_changes_the_language_reindexes_a_small_model_at_once():
    model = round_trip(build_model([ENGLISH])).learn([GERMAN] * 20)
    assert not model.needs_reindex
    assert list_terms(model) == list_terms(build_model([ENGLISH, GERMAN], language="german"))


def test_replaced_text_does_not_count():
    model = build_model([{"id": "a", "text": ENGLISH}]).learn([{"id": "a", "text": GERMAN}])
    assert model.corpus.analyzer.language == "german"


def test_language_is_retained_below_the_fraction_that_adopts_it():
    english = [
        ENGLISH,
        "Please call the help desk if the problem has not been solved by tomorrow morning.",
        "We have ordered new cartridges, which should arrive before the end of this week.",
    ]
    assert build_model([*english, RUSSIAN]).corpus.analyzer.language is None
    assert build_model(english).learn([RUSSIAN]).corpus.analyzer.language == "english"


def test_refinement_from_before_the_change_of_language_is_discarded():
    earlier = round_trip(build_model([ENGLISH, "Order more paper for the printers."]), rank=1)
    model = earlier.learn([GERMAN] * 40)
    assert model.apply_refinement(earlier.compute_refinement()).basis is model.basis


def test_large_model_is_reindexed_in_the_background(monkeypatch):
    monkeypatch.setattr(reindex, "_MAX_INLINE_REINDEX_BYTES", 0)
    model = build_model([ENGLISH]).learn([GERMAN] * 20)
    assert model.corpus.analyzer.language == "english"
    assert registry.needs_reindex(model.settings.model_dump(), model.to_state().scalar_state)
    assert list_terms(model.settled()) == list_terms(build_model([ENGLISH, GERMAN], language="german"))


@pytest.mark.parametrize("before", [None, "auto", "english"])
@pytest.mark.parametrize("after", [None, "auto", "french"])
def test_changed_setting_gives_the_terms_of_a_new_model(before, after):
    model = round_trip(build_model([GERMAN], language=before), language=after).settled()
    assert list_terms(model) == list_terms(build_model([GERMAN], language=after))


def test_setting_that_changes_during_a_reindex_is_applied_by_the_next():
    started = round_trip(build_model([ENGLISH], language=None), language="german")
    model = round_trip(started, language="english").apply_refinement(started.compute_refinement())
    assert (model.corpus.analyzer.language, model.needs_reindex) == ("german", True)
    assert "printer" in list_terms(model.settled())


def build_legacy_model(texts, **settings):
    model = DocumentModel.create(DocumentSettings(rank=4, **settings))
    language, store = model.settings.language, model.settings.store
    analyzer = Analyzer(language, store, language, None if language else "1")
    return replace(model, corpus=replace(model.corpus, analyzer=analyzer)).learn(texts)


def test_legacy_model_without_stored_text_keeps_its_terms():
    model = build_legacy_model(["the Hi-Fi boxes"], language="english", store=False).settled()
    model = round_trip(model).learn(["7 Wi-Fi boxes"])
    assert not model.needs_reindex
    assert list_terms(model) == {"hi", "wi", "fi", "box"}


def test_legacy_snapshot_is_queried_with_its_own_terms():
    snapshot = build_legacy_model(["학교에서 만나요"], language=None).as_snapshot()
    assert not snapshot.needs_reindex
    assert documents.search(snapshot, SearchQuery(query="학교에서")).hits


def test_legacy_write_during_a_check_of_unchanged_terms_is_reindexed():
    started = build_legacy_model(["plain words"], language=None)
    model = started.learn(["Hi-Fi"]).apply_refinement(started.compute_refinement())
    assert "hifi" in list_terms(model.settled())
