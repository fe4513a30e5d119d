"""Plant a newsgroup in a stream of the others, and look for it among the trends."""

import gzip
import json

import numpy as np

from benchmarks.measurement import time_call
from benchmarks.results import format_duration
from benchmarks.server import load_model, start_service
from eigenstream.models.documents import DocumentModel
from eigenstream.models.documents.trends import find_trends
from eigenstream.schemas.settings import DocumentSettings
from eigenstream.schemas.trends import TrendsQuery

_BACKGROUND_COUNT, _RECENT_COUNT, _PLANTED_COUNT = 10_000, 1000, 50
_MIN_HITS, _TOP_COUNT, _TOPIC_COUNT = 7, 10, 3
_SHUFFLE_COUNT = 20


def _find_topics(posts, indices):
    # The search does not use the basis, so the lowest rank loses nothing.
    model = DocumentModel.create(DocumentSettings(rank=1)).learn([posts[index] for index in indices])
    return find_trends(model, TrendsQuery(recent=_RECENT_COUNT, limit=_TOPIC_COUNT)).topics


def measure_detection(data_directory):
    """A newsgroup is found if it has seven of the first ten documents of one of three topics."""
    with gzip.open(data_directory / "20news.jsonl.gz") as file:
        posts = list(map(json.loads, file))
    labels, rng = np.array([post["label"] for post in posts]), np.random.default_rng(0)
    stream_size = _BACKGROUND_COUNT + _RECENT_COUNT
    yield ["Streams", "With the topic", "Missed"]
    for name, is_spread in [
        ("The planted posts come last", False),
        ("They are spread over the recent ones", True),
    ]:
        missed_labels = []
        for label in np.unique(labels):
            others, burst = (
                rng.permutation(np.flatnonzero(mask)) for mask in (labels != label, labels == label)
            )
            indices = np.append(others[: stream_size - _PLANTED_COUNT], burst[:_PLANTED_COUNT])
            if is_spread:
                rng.shuffle(indices[_BACKGROUND_COUNT:])
            planted_ids = {str(posts[index]["id"]) for index in burst[:_PLANTED_COUNT]}
            topics = _find_topics(posts, indices)
            if all(len(planted_ids.intersection(topic.ids[:_TOP_COUNT])) < _MIN_HITS for topic in topics):
                missed_labels.append(label)
        yield [name, str(len(set(labels)) - len(missed_labels)), ", ".join(missed_labels)]
    shuffles = (rng.permutation(len(posts))[:stream_size] for _ in range(_SHUFFLE_COUNT))
    yield [
        "Shuffled, with any topic",
        str(sum(bool(_find_topics(posts, indices)) for indices in shuffles)),
        "",
    ]


def measure_speed(data_directory):
    yield ["Query of the UN debates, by HTTP", "Time", "Topics"]
    with start_service() as (service, _):
        api, _ = load_model(service, gzip.decompress((data_directory / "ungdc.jsonl.gz").read_bytes()))
        for query in ({}, {"filter": {"year": {"$in": [2020, 2021]}}}):
            duration_s, response = time_call(lambda query=query: api.post_query("trends", **query))
            terms = (" ".join(term["text"] for term in topic["terms"][:4]) for topic in response["topics"])
            yield [f"`{json.dumps(query)}`", format_duration(duration_s), "; ".join(terms)]


JOBS = {"trends": measure_detection, "trends-speed": measure_speed}
