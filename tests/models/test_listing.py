"""Listing documents, filters on instants, and unknown fields."""

from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigenstream.kernels.string_table import StringArray
from eigenstream.models import documents
from eigenstream.models.documents import DocumentModel, listing
from eigenstream.models.documents.filters import match_metadata
from eigenstream.schemas.documents import encode_metadata
from eigenstream.schemas.queries import DocumentListQuery, SearchQuery
from eigenstream.schemas.settings import DocumentSettings
from tests.support import corpora
from tests.support.models import learn_in_batches

EMPTY_MODEL = DocumentModel.create(DocumentSettings(rank=2))
OPERATORS = {"$eq": "eq", "$ne": "ne", "$gt": "gt", "$gte": "ge", "$lt": "lt", "$lte": "le"}
instants = st.builds(
    lambda hours, offset: (datetime(2030, 1, 1, tzinfo=UTC) + timedelta(hours=hours)).astimezone(
        timezone(timedelta(minutes=30 * offset))
    ),
    st.integers(-3, 3),
    st.integers(-24, 24),
)


def match_values(values, condition):
    metadata = StringArray.from_bytes([encode_metadata({"at": value}) for value in values])
    return match_metadata(metadata, {"at": condition}).tolist()


def list_page(model, **options):
    return documents.list_documents(model, DocumentListQuery(**options))


@given(st.lists(instants, min_size=1), instants, st.sampled_from(list(OPERATORS)))
def test_iso_8601_values_compare_as_instants(values, operand, operator):
    expected = [getattr(value, f"__{OPERATORS[operator]}__")(operand) for value in values]
    assert match_values([value.isoformat() for value in values], {operator: operand.isoformat()}) == expected


def test_spellings_of_one_instant_are_equal():
    spellings = ["2030-01-02", "2030-01-02 00:00", "2030-01-02t00:00:00.000z", "20300101T190000-0500"]
    spellings += ["2030-W01-3", "2030W013T0100+01"]
    others = ["20300102", "2030-01-02-00", "2030-13-45", "0001-01-01T00:00+23:00", 20300102]
    assert match_values(spellings + others, {"$in": ["2030-01-02T00:00:00Z"]}) == [True] * 6 + [False] * 5


def test_partial_dates_compare_by_code_point():
    assert match_values(["2029-12", "2030-02"], {"$gte": "2030-01-01"}) == [False, True]
    assert match_values(["2029-12-31", "2030-01-01"], {"$gte": "2030"}) == [False, True]


def test_fields_of_no_live_document_are_reported_with_nearest_name():
    records = [{"id": index, "text": "ink", "owner": {"team": "net"}, "status": None} for index in range(9)]
    model = EMPTY_MODEL.learn([*records, {"id": "x", "text": "ink", "secret": 1}])
    model = model.learn([{"id": "x", "text": "ink"}])
    condition = {
        "$or": [{"Status": 1}, {"team": 1}, {"secret": 1}, {"secrets": 1}, {"status": None}],
        "owner": {"team": "net", "$not": {"taem": 1}},
    }
    result = documents.search(model, SearchQuery(query="ink", filter=condition))
    assert result.unknown_fields == ["Status", "team", "secret", "secrets", "owner.taem"]
    assert result.nearest_fields == {"Status": "status", "team": "owner.team", "owner.taem": "owner.team"}


@pytest.mark.parametrize("limit", [1, 7, 30])
def test_cursor_survives_replacement_and_compaction(limit):
    records = [record | {"index": False} for record in corpora.to_documents(["ink"] * 31)]
    model = learn_in_batches(12, EMPTY_MODEL, records)
    page = list_page(model, limit=limit)
    ids = [document.id for document in page.documents]
    model = model.learn([{"id": "0", "text": "jam"}]).erase_removed()
    while page.next_cursor:
        page = list_page(model, limit=limit, cursor=page.next_cursor)
        ids += [document.id for document in page.documents]
    assert (ids, page.total) == ([*map(str, range(31)), "0"], 31)


def test_page_ends_early_at_byte_limit(monkeypatch):
    monkeypatch.setattr(listing, "MAX_PAGE_BYTES", 5)
    page = list_page(EMPTY_MODEL.learn(["ink"] * 3))
    assert (len(page.documents), page.total, page.next_cursor is None) == (2, 3, False)
