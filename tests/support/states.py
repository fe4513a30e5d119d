"""Settings that together cover every layout of a model's state, and records for them."""

from tests.support.examples import UNWEIGHTED, VARIANTS

SEQUENTIAL = {"learner": {"type": "sequential"}, "tolerance": 0.5}
SIMULTANEOUS_LEARNER = {
    "type": "sequential",
    "staged": False,
    "rate": 0.1,
    "criterion": "movement",
    "threshold": 0.5,
}
SETTINGS = VARIANTS | {
    "documents-bounded": {"kind": "documents", "max_terms": 300, "half_life": 100, "language": "english"},
    "documents-one-pass": {"kind": "documents", "store": False, **SEQUENTIAL},
    "documents-one-pass-indexed": {"kind": "documents", "store": False, "random_indexing": 32},
    "pairs-fading": {"kind": "pairs", "half_life": 500},
    "pairs-sequential": {"kind": "pairs", **SEQUENTIAL},
    "pairs-one-pass": {"kind": "pairs", "store": False, **UNWEIGHTED, **SEQUENTIAL},
    "documents-signed": {"kind": "documents", "normalize": False, **UNWEIGHTED},
    "documents-together": {"kind": "documents", "tolerance": 0.5, "learner": SIMULTANEOUS_LEARNER},
    "pairs-signed": {"kind": "pairs", **UNWEIGHTED},
    "pairs-fading-unstored": {"kind": "pairs", "half_life": 500, "store": False, **UNWEIGHTED},
    "ngrams-2": {"kind": "ngrams", "order": 2},
    "ngrams-5": {"kind": "ngrams", "order": 5, "unit": "character"},
}


def generate_records(rng, variant, count):
    settings = SETTINGS[variant]
    rows = [
        [f"w{term_id}" if term_id % 9 else f"é{term_id}" for term_id in row]
        for row in rng.zipf(1.1, (count, 12)) % 3000
    ]

    def generate_features(terms):
        values = rng.normal(size=len(terms))
        return dict(zip(terms, values if "signed" in variant else abs(values), strict=True))

    if settings["kind"] == "pairs":
        pairs = [{"left": row[index], "right": row[index + 1]} for row in rows for index in range(5)]
        return pairs + [{"left": generate_features(row[6:8]), "right": row[8], "count": 2.5} for row in rows]
    if settings["kind"] == "ngrams":
        return [{"text": " ".join(row)} for row in rows]
    contents = (
        {"text": " ".join(row)} if index % 5 else {"features": generate_features(row)}
        for index, row in enumerate(rows)
    )
    if not settings.get("store", True):
        return list(contents)
    return [
        content | {"id": int(rng.integers(900)), "team": index % 3, "index": index != 7}
        for index, content in enumerate(contents)
    ]
