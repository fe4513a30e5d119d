"""Probabilities from pairs and n-grams. A query never trains the model."""

from fastapi import Response

from eigenstream.app.routes.api_route import create_router
from eigenstream.app.routes.dependencies import MODEL_PATH, VersionDependency, execute_query
from eigenstream.app.routes.query_route import QueryRoute
from eigenstream.schemas import predictions, recommendations

router = create_router("predictions", MODEL_PATH, QueryRoute)


@router.post("/probability", name="probability", response_model=predictions.Probabilities)
def compute_probabilities(version: VersionDependency, query: predictions.ProbabilityQuery) -> Response:
    return execute_query(version, "probability", query)


@router.post("/score", name="score", response_model=predictions.Scored)
def score_texts(version: VersionDependency, query: predictions.ScoreQuery) -> Response:
    """Compute the probability and perplexity of texts."""
    return execute_query(version, "score", query)


@router.post("/next", name="next_tokens", response_model=predictions.Candidates)
def predict_next_tokens(version: VersionDependency, query: predictions.NextQuery) -> Response:
    """Predict the most probable next words or right symbols, or completions of a prefix."""
    return execute_query(version, "next", query)


@router.post(
    "/recommend",
    name="recommend",
    response_model=recommendations.Recommendations | recommendations.RecommendationBatch,
)
def recommend_items(version: VersionDependency, query: recommendations.RecommendQuery) -> Response:
    """Recommend items (right symbols) for a user (a left symbol), for a list of items, or for a batch."""
    return execute_query(version, "recommend", query)
