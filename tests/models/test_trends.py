"""Topics that are stronger in some documents than in the rest."""

import numpy as np
import pytest

from eigenstream.errors import InvalidInputError
from eigenstream.models.documents import DocumentModel
from eigenstream.models.documents.trends import find_trends
from eigenstream.schemas.settings import DocumentSettings
from eigenstream.schemas.trends import TrendsQuery

BURST_WORDS = ["Outage", "Datacenter", "Failover", "Generator", "Flooding", "Basement"]


def generate_documents(rng, count, burst_count=0):
    """Return documents on twelve subjects. ``burst_count`` of the last tenth are on another."""
    burst_indices = set(rng.choice(range(count - count // 10, count), burst_count, replace=False).tolist())
    documents = []
    for index in range(count):
        subject_words = [f"topic{subject}" for subject in 6 * rng.integers(12) + np.arange(6)]
        words = [
            *rng.choice(BURST_WORDS if index in burst_indices else subject_words, 4),
            *(f"w{number}" for number in rng.zipf(1.3, 20) % 2000),
        ]
        kind = "burst" if index in burst_indices else "usual"
        documents.append(
            {"id": f"{kind}-{index}", "text": " ".join(words), "late": index >= count - count // 10}
        )
    return documents


def create_model(documents, **settings):
    return DocumentModel.create(DocumentSettings(rank=4, language=None, **settings)).learn(documents)


@pytest.fixture(scope="module")
def documents():
    return generate_documents(np.random.default_rng(0), 1000, burst_count=20)


@pytest.mark.parametrize("query", [{}, {"recent": 100}, {"filter": {"late": True}}])
def test_burst_is_the_only_topic(documents, query):
    result = find_trends(create_model(documents), TrendsQuery(**query))
    [topic] = result.topics
    assert (result.recent, result.background) == (100, 900)
    assert {loading.text for loading in topic.terms[:6]} == set(BURST_WORDS)
    assert all(document_id.startswith("burst") for document_id in topic.ids[:15])
    assert 18 <= topic.count == len(topic.ids) <= 24
    assert topic.growth > 20


def test_count_covers_a_topic_that_is_most_of_the_recent_documents():
    model = create_model(generate_documents(np.random.default_rng(0), 1000, burst_count=95))
    assert [topic.count for topic in find_trends(model, TrendsQuery()).topics] == [pytest.approx(95, abs=3)]


def test_topic_without_growth_is_omitted(documents):
    assert find_trends(create_model(documents), TrendsQuery(recent=len(documents) - 1)).topics == []


@pytest.mark.parametrize(
    ("text", "expected_texts"),
    [("COVID-19 masks", {"COVID-19", "masks"}), ("KeyError", {"KeyError"}), ("停电 机房", {"停电", "机房"})],
)
def test_terms_omit_the_parts_of_a_compound(text, expected_texts):
    model = create_model([*generate_documents(np.random.default_rng(0), 300), *[text] * 20])
    [topic] = find_trends(model, TrendsQuery()).topics
    assert {loading.text for loading in topic.terms} == expected_texts


def test_flood_of_one_message_is_one_topic_with_its_exact_count():
    flood = [f"Disk full alert on host{index}" for index in range(1200)]
    model = create_model([*generate_documents(np.random.default_rng(0), 2500), *flood])
    [topic] = find_trends(model, TrendsQuery(recent=1300)).topics
    assert topic.count == 1200


def test_streams_with_no_change_have_no_topics():
    models = (create_model(generate_documents(np.random.default_rng(seed), 600)) for seed in range(8))
    assert [find_trends(model, TrendsQuery()).topics for model in models] == [[]] * 8


def test_replaced_documents_leave_no_topic(documents):
    usual = generate_documents(np.random.default_rng(1), 20)
    burst_ids = [document["id"] for document in documents if document["id"].startswith("burst")]
    replacements = [document | {"id": burst_id} for document, burst_id in zip(usual, burst_ids, strict=True)]
    assert find_trends(create_model(documents).learn(replacements), TrendsQuery()).topics == []


def test_metadata_change_does_not_make_documents_recent(documents):
    closed = [document | {"closed": True} for document in documents[:900] if "topic0" in document["text"]]
    [topic] = find_trends(create_model(documents).learn(closed), TrendsQuery()).topics
    assert {loading.text for loading in topic.terms[:6]} == set(BURST_WORDS)


@pytest.mark.parametrize("texts", [[], ["ink"], ["ink jam"] * 50, [""] * 50])
def test_tiny_or_uniform_model_has_no_topics(texts):
    assert find_trends(create_model(texts), TrendsQuery()).topics == []


def test_filter_on_an_unknown_field_is_reported(documents):
    result = find_trends(create_model(documents), TrendsQuery(filter={"lat": True}))
    assert (result.topics, result.nearest_fields) == ([], {"lat": "late"})


@pytest.mark.parametrize(("settings", "query"), [({"store": False}, {}), ({}, {"recent": 2})])
def test_impossible_comparison_is_rejected(settings, query):
    with pytest.raises(InvalidInputError):
        find_trends(create_model(["ink", "jam"], **settings), TrendsQuery(**query))
