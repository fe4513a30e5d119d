"""A thin HTTP wrapper around one model of a running service."""

import json
import uuid

import numpy as np

from harness.processes import wait_until

NDJSON = {"Content-Type": "application/x-ndjson"}


def encode_ndjson(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def assert_success(response):
    assert response.is_success, response.text
    return response.json()


def assert_problem(response, status, code=None):
    assert response.status_code == status, response.text
    assert response.headers["Content-Type"] == "application/problem+json"
    body = response.json()
    assert body["status"] == status
    assert code in (None, body["code"]), body
    return body


class ModelApi:
    def __init__(self, http, records_route="documents", name=None):
        """``records_route`` is the route for writes. By default, ``name`` is a new unique name."""
        self.http = http
        self.records_route = records_route
        self.name = name or f"m{uuid.uuid4().hex}"
        self.path = f"/v1/models/{self.name}"

    def create(self, **settings):
        assert_success(self.http.put(self.path, json=settings))
        return self

    def send(self, content, headers=NDJSON, wait=True):
        return self.http.post(
            f"{self.path}/{self.records_route}", content=content, headers=headers, params={"wait": wait}
        )

    def write(self, records, wait=True):
        records = [{"text": record} if isinstance(record, str) else record for record in records]
        result = assert_success(self.send(encode_ndjson(records), wait=wait))
        assert result["errors"] == []
        return result

    def post(self, route, **query):
        return self.http.post(f"{self.path}/{route}", json=query)

    def post_query(self, route, **query):
        return assert_success(self.post(route, **query))

    def get(self, route="", **parameters):
        return assert_success(self.http.get(f"{self.path}/{route}".rstrip("/"), params=parameters))

    def wait_until_settled(self):
        return self.get("convergence", wait=120)

    def poll_until_converged(self):
        return wait_until(lambda: (report := self.get("convergence"))["state"] == "converged" and report)

    def search_scores(self, query, **options):
        return {hit["id"]: hit["score"] for hit in self.post_query("search", query=query, **options)["hits"]}

    def get_singular_values(self):
        return [component["singular_value"] for component in self.get("convergence")["components"]]

    def get_basis(self, terms):
        """Return U, with a row for each of ``terms``."""
        components = self.get("components", limit=1024, terms=len(terms))["components"]
        columns = [
            {entry["term"]: entry["weight"] for entry in component["terms"]} for component in components
        ]
        return np.array([[column.get(term, 0) for column in columns] for term in terms])
