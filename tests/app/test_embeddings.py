"""The embeddings and rerank routes, called through the official OpenAI and Cohere clients."""

import base64

import cohere
import httpx
import numpy as np
import openai
import pytest

from harness.api import ModelApi, assert_problem, assert_success
from tests.support.examples import create_trained_model, take_snapshot, write_and_settle
from tests.support.markers import sqlite_only

pytestmark = sqlite_only

TEXTS = ["w1 w2 w3", "w7 w9", "unheard"]
TICKETS = ["car engine repair", "automobile engine repair", "car automobile dealer"]
RECIPES = ["bread flour oven", "cake flour oven", "bread cake bakery"]


@pytest.fixture
def openai_client(service):
    http_client = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{service.url}/v1", api_key="unused", http_client=http_client) as client:
        yield client


@pytest.fixture
def create_embeddings(openai_client):
    return openai_client.embeddings.create


@pytest.fixture
def rerank_documents(service):
    with httpx.Client(trust_env=False) as http_client:
        yield cohere.ClientV2(base_url=service.url, api_key="unused", httpx_client=http_client).rerank


def get_vectors(response):
    return np.array([item.embedding for item in response.data])


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}, {"dimensions": 2, "user": "u"}])
def test_embeddings_are_normalized_projections(service, create_embeddings, options):
    snapshot = take_snapshot(create_trained_model(service.http, "documents"))
    response = create_embeddings(model=snapshot.name, input=TEXTS, **options)
    projections = np.array(snapshot.post_query("project", inputs=TEXTS)["vectors"])
    expected = projections[:, : options.get("dimensions")]
    expected[:2] /= np.linalg.norm(expected[:2], axis=1, keepdims=True)
    np.testing.assert_allclose(get_vectors(response)[:2], expected[:2], atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(get_vectors(response), axis=1), 1, atol=1e-6)
    assert [item.index for item in response.data] == [0, 1, 2]
    assert (response.model, response.version) == (snapshot.name, snapshot.get()["version"])
    assert response.usage.total_tokens == 6


def test_base64_encoding_matches_float_encoding(service):
    query = {"model": f"{create_trained_model(service.http, 'documents').name}@live", "input": "w1"}
    [base64_item] = assert_success(
        service.http.post("/v1/embeddings", json=query | {"encoding_format": "base64"})
    )["data"]
    [float_item] = assert_success(service.http.post("/v1/embeddings", json=query))["data"]
    decoded_vector = np.frombuffer(base64.b64decode(base64_item["embedding"]), "<f4")
    assert decoded_vector.tolist() == float_item["embedding"]


def test_snapshot_embeddings_are_stable_while_live_embeddings_change(service, create_embeddings):
    model = create_trained_model(service.http, "documents")
    snapshot = take_snapshot(model)
    original_vectors = get_vectors(create_embeddings(model=snapshot.name, input="w1 w2"))
    write_and_settle(model, "documents", seed=1)
    snapshot_vectors = get_vectors(create_embeddings(model=snapshot.name, input="w1 w2"))
    live_vectors = get_vectors(create_embeddings(model=f"{model.name}@live", input="w1 w2"))
    assert np.array_equal(snapshot_vectors, original_vectors)
    assert not np.allclose(live_vectors, original_vectors)


def test_model_without_snapshot_is_rejected_with_remedy(model_api, create_embeddings):
    with pytest.raises(openai.BadRequestError, match=f"/snapshots.*{model_api.name}@live") as raised:
        create_embeddings(model=model_api.create().name, input="w1")
    assert (raised.value.code, raised.value.param) == ("snapshot_required", "model")


@pytest.mark.parametrize("token_ids", [[1, 2], [[1, 2], [3]]])
def test_token_ids_are_rejected_with_langchain_setting(model_api, create_embeddings, token_ids):
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False") as raised:
        create_embeddings(model=f"{model_api.create().name}@live", input=token_ids)
    assert (raised.value.code, raised.value.param) == ("token_ids", "input")


def test_invalid_embedding_request_has_client_error_status_and_param(service, model_api, create_embeddings):
    live_name = f"{model_api.create(rank=4).name}@live"
    pair_model = ModelApi(service.http).create(kind="pairs")
    for status, param, overrides in [
        (404, "model", {"model": f"{model_api.name}@none"}),
        (404, "model", {"model": "nonexistent@live"}),
        (422, "model", {"model": f"{pair_model.name}@live"}),
        (422, "dimensions", {"dimensions": 5}),
        (422, "input", {"input": []}),
    ]:
        with pytest.raises(openai.APIStatusError) as raised:
            create_embeddings(**{"model": live_name, "input": "w1"} | overrides)
        assert (raised.value.status_code, raised.value.param) == (status, param)
        assert raised.value.body["detail"] in str(raised.value)


@pytest.mark.parametrize("store", [True, False])
def test_rerank_matches_synonym_and_unseen_term(model_api, rerank_documents, store):
    model_api.create(rank=2, store=store).write(TICKETS + RECIPES)
    model_api.wait_until_settled()
    documents = ["cake oven", "automobile dealer", "code e4711", ""]
    synonym_results = rerank_documents(model=model_api.name, query="car", documents=documents).results
    assert [result.relevance_score for result in synonym_results] == pytest.approx([0.5, 0, 0, 0], abs=1e-4)
    assert synonym_results[0].index == 1
    [exact_match] = rerank_documents(
        model=take_snapshot(model_api).name, query="E4711", documents=documents, top_n=1
    ).results
    assert (exact_match.index, exact_match.relevance_score) == (2, pytest.approx(0.5))
    assert model_api.get()["observations"] == 6


def test_rerank_truncates_documents_and_preserves_order_of_ties(model_api, rerank_documents):
    query = {"model": model_api.create().name, "query": "c", "documents": ["a", "a b c", "b"]}
    assert [result.index for result in rerank_documents(**query).results] == [1, 0, 2]
    assert [result.index for result in rerank_documents(**query, max_tokens_per_doc=2).results] == [0, 1, 2]


def test_rerank_rejects_unknown_model_and_empty_documents(model_api, rerank_documents):
    with pytest.raises(cohere.NotFoundError):
        rerank_documents(model=model_api.name, query="a", documents=["a"])
    query = {"model": model_api.create().name, "query": "a", "documents": []}
    assert assert_problem(model_api.http.post("/v2/rerank", json=query), 422)["param"] == "documents"


@pytest.mark.parametrize("variant", ["documents-indexed", "documents-sequential"])
def test_rerank_supports_every_learner(service, rerank_documents, variant):
    name = create_trained_model(service.http, variant).name
    top_result = rerank_documents(model=name, query="w1 w2", documents=["unheard", "w1 w2"]).results[0]
    assert (top_result.index, top_result.relevance_score) == (1, pytest.approx(1, abs=1e-5))


@pytest.mark.parametrize(
    ("path", "content"), [("/v1/embeddings", b"{}"), ("/v2/rerank", b'"\xff"'), ("/v1/models", b"")]
)
def test_error_has_openai_error_object(service, path, content):
    problem = service.http.post(path, content=content, headers={"Content-Type": "application/json"}).json()
    expected = {"message": problem["detail"], "type": "invalid_request_error", "code": problem["code"]}
    assert expected.items() <= problem["error"].items()


def test_openai_client_lists_models_and_snapshots(openai_client, model_api):
    snapshot = take_snapshot(model_api.create())
    model_ids = [model.id for model in openai_client.models.list() if model.id.startswith(model_api.name)]
    assert model_ids == [model_api.name, snapshot.name, f"{model_api.name}@live"]


def test_unknown_words_match_only_themselves(model_api, create_embeddings):
    model_api.create().write(TICKETS + RECIPES)
    model_api.wait_until_settled()
    texts = ["unheard", "unheard", "unseen", "car engine"]
    vectors = get_vectors(create_embeddings(model=f"{model_api.name}@live", input=texts))
    assert vectors[1:] @ vectors[0] == pytest.approx([1, 0, 0], abs=0.3)


def test_rerank_returns_whole_documents_on_request(model_api):
    query = {
        "model": model_api.create().name,
        "query": "b",
        "documents": ["a", "b c"],
        "max_tokens_per_doc": 1,
    }
    for return_documents, expected in [(True, {"text": "b c"}), (False, "absent")]:
        response = model_api.http.post("/v2/rerank", json=query | {"return_documents": return_documents})
        assert assert_success(response)["results"][0].get("document", "absent") == expected
