"""An example for each operation of the OpenAPI document. Each succeeds on a service started with --demo."""

from typing import Any

_DOCUMENTS, _WORDS, _PAIRS = {"name": "demo-docs"}, {"name": "demo-words"}, {"name": "demo-imports"}
_SENTENCE = {"text": "The demo has this sentence so that you can delete it."}

# Operation id: its parameters, and its JSON body if it has one.
_EXAMPLES: dict[str, tuple[dict[str, str], Any]] = {
    "search": (_DOCUMENTS, {"query": "compress a file", "limit": 3}),
    "project": (_DOCUMENTS, {"inputs": ["compress a file"], "dimensions": 5}),
    "similarity": (_DOCUMENTS, {"a": ["compress a file"], "b": ["open a zip archive", "send an email"]}),
    "neighbors": (_DOCUMENTS, {"term": "socket", "limit": 5}),
    "trends": (_DOCUMENTS, {"recent": 100, "limit": 3}),
    "term_statistics": (_DOCUMENTS | {"term": "socket"}, None),
    "read_document": (_DOCUMENTS | {"id": "shutil.copy"}, None),
    "export": (_DOCUMENTS | {"format": "archive"}, None),
    "embeddings": ({}, {"model": "demo-docs@v1", "input": ["compress a file"], "dimensions": 5}),
    "rerank": (
        {},
        {"model": "demo-docs", "query": "compress", "documents": ["Send mail.", "Write a gzip file."]},
    ),
    "probability": (_WORDS, {"pairs": [{"left": "return the number", "right": "of"}]}),
    "score": (_WORDS, {"inputs": ["Return a list of files."]}),
    "next_tokens": (_WORDS, {"typed": "Return the number of ch", "limit": 3}),
    "recommend": (_PAIRS, {"items": ["socket", "threading"], "limit": 5}),
    "list_symbols": (_PAIRS, None),
    "write_documents": (
        _DOCUMENTS,
        {"id": "my-note", "text": "Compress the logs weekly.", "package": "notes"},
    ),
    "amend_document": (_DOCUMENTS | {"id": "shutil.copy"}, {"metadata": {"starred": True}}),
    "delete_document": (_DOCUMENTS | {"id": "my-note"}, None),
    "delete_documents": (_DOCUMENTS, {"filter": {"package": "turtle"}, "dry_run": True}),
    "write_pairs": (_PAIRS, {"left": "my-script", "right": ["argparse", "json"]}),
    "delete_pairs": (_PAIRS, {"left": ["my-script"]}),
    "write_sentences": (_WORDS, _SENTENCE),
    "delete_sentences": (_WORDS, _SENTENCE),
    "source_progress": (_DOCUMENTS | {"source": "my-loader"}, None),
    "create_model": ({"name": "my-notes"}, {"kind": "documents", "rank": 100}),
    "change_model": (_DOCUMENTS, {"tolerance": 0.02}),
    "delete_model": ({"name": "demo-scratch"}, None),
    "import_model": ({"name": "my-copy"}, None),
    "take_snapshot": (_DOCUMENTS, {"name": "v2"}),
    "describe_snapshot": (_DOCUMENTS | {"snapshot": "v1"}, None),
    "delete_snapshot": (_DOCUMENTS | {"snapshot": "scratch"}, None),
}


def add_examples(openapi: dict[str, Any]) -> dict[str, Any]:
    """Add the examples to ``openapi``. An operation that is not listed needs only the name of a model."""
    for operations in openapi["paths"].values():
        for operation in operations.values():
            values, body = _EXAMPLES.get(operation["operationId"], (_DOCUMENTS, None))
            for parameter in operation.get("parameters", ()):
                if parameter["name"] in values:
                    parameter["example"] = values[parameter["name"]]
            if body is not None:
                operation["requestBody"]["content"]["application/json"]["example"] = body
    return openapi
