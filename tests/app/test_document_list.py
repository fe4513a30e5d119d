"""``GET /documents``."""

import json

from tests.support.markers import sqlite_only

pytestmark = sqlite_only


def test_documents_are_listed_in_filtered_pages(model_api):
    model_api.create().write([{"id": index, "text": f"ticket {index}", "n": index} for index in range(5)])

    def get_page(**parameters):
        return model_api.http.get(f"{model_api.path}/documents", params=parameters)

    options = {"filter": json.dumps({"n": {"$gte": 1}}), "limit": 3, "max_text_length": 6}
    first_page = get_page(**options).json()
    last_page = get_page(**options, cursor=first_page["next_cursor"]).json()
    assert [document["id"] for document in first_page["documents"]] == ["1", "2", "3"]
    assert last_page["documents"] == [
        {"id": "4", "metadata": {"n": 4}, "text": "ticket", "text_truncated": True}
    ]
    assert (last_page["next_cursor"], last_page["total"]) == (None, 4)
    for name, value in [("filter", "{"), ("filter", '{"$gt": 1}'), ("cursor", "-1")]:
        response = get_page(**{name: value})
        assert (response.status_code, response.json()["param"]) == (422, name)
