"""``StreamingLSA`` in scikit-learn's workflows, and against the documents model that it wraps."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from eigenstream.models import documents
from eigenstream.schemas.queries import ProjectQuery
from eigenstream.sklearn import StreamingLSA


def create_texts(topics, seed=0):
    """Return one text for each of ``topics``. Different topics share no word."""
    rng = np.random.default_rng(seed)
    return [" ".join(f"{'abcd'[topic]}x{'klmnopqr'[i]}" for i in rng.integers(8, size=6)) for topic in topics]


LABELS = [0, 1] * 15
TEXTS = create_texts(LABELS)


@pytest.mark.parametrize("normalize", [True, False])
def test_transform_matches_project_query(normalize):
    estimator = StreamingLSA(20, normalize=normalize, random_state=0)
    projections = estimator.fit_transform(iter(TEXTS))
    expected = documents.project_inputs(estimator.model_, ProjectQuery(inputs=TEXTS)).vectors
    np.testing.assert_allclose(projections, expected, atol=1e-6)
    assert estimator.inverse_transform(projections).shape == (30, len(estimator.terms_))


def test_attributes_describe_training_projections():
    estimator = StreamingLSA(20, random_state=0)
    projections = estimator.fit_transform(TEXTS)
    np.testing.assert_allclose(estimator.singular_values_, np.linalg.norm(projections, axis=0), atol=1e-4)
    np.testing.assert_allclose(estimator.explained_variance_, projections.var(axis=0), atol=1e-5)
    assert estimator.explained_variance_ratio_.sum() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("store", [True, False])
def test_partial_fit_learns_new_terms_after_pickling(store):
    estimator = StreamingLSA(3, store=store, random_state=0).partial_fit(TEXTS)
    restored = pickle.loads(pickle.dumps(estimator))
    np.testing.assert_array_equal(restored.transform(TEXTS), estimator.transform(TEXTS))
    new_texts = create_texts([2] * 15)
    assert not restored.transform(new_texts).any()
    assert np.linalg.norm(restored.partial_fit(new_texts).transform(new_texts), axis=1).min() > 0.3
    assert restored.n_samples_seen_ == 45


def test_pickle_without_store_has_no_text():
    content = pickle.dumps(StreamingLSA(2, store=False).fit(TEXTS[:20]).partial_fit(TEXTS[20:]))
    assert not any(text.encode() in content for text in TEXTS)


def test_grid_search_classifies_text_column():
    columns = make_column_transformer((StreamingLSA(random_state=0), "body"))
    grid = {"columntransformer__streaminglsa__n_components": np.array([2, 3])}
    search = GridSearchCV(make_pipeline(columns, LogisticRegression()), grid, cv=2, error_score="raise")
    assert search.fit(pd.DataFrame({"body": TEXTS}), LABELS).best_score_ == 1


def test_output_frame_has_row_for_missing_text():
    estimator = StreamingLSA(2).set_output(transform="pandas").fit(TEXTS)
    frame = estimator.transform(pd.DataFrame({"body": [TEXTS[0], None]}, index=[7, 9]))
    assert frame.any(axis=1).to_dict() == {7: True, 9: False}
    assert list(frame.columns) == ["streaminglsa0", "streaminglsa1"]


@pytest.mark.parametrize(
    ("parameters", "data", "message"),
    [({}, "one text", "iterable of texts"), ({}, ["", ""], "no term"), ({"tol": 5}, TEXTS, "tol is 5")],
)
def test_invalid_fit_names_cause(parameters, data, message):
    with pytest.raises(ValueError, match=message):
        StreamingLSA(**parameters).fit(data)


def test_clone_is_not_fitted():
    with pytest.raises(NotFittedError):
        clone(StreamingLSA(2).fit(TEXTS)).transform(TEXTS)
