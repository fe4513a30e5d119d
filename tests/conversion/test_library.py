"""Data frames and matrices as the records of a model in the caller's process."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from eigenstream.errors import RejectedRecordsWarning
from eigenstream.models import documents
from eigenstream.models.pairs import PairModel
from eigenstream.schemas.settings import DocumentSettings, PairSettings


def test_invalid_row_is_skipped_with_warning():
    frame = pd.DataFrame({"id": [1, 2, 3], "text": ["lamp", None, "door"], "cost": [2.5, 1, None]})
    with pytest.warns(RejectedRecordsWarning, match="Record 2"):
        model = documents.DocumentModel.create(DocumentSettings(rank=2)).learn(frame)
    assert model.observations == 2
    assert [documents.get_document(model, id).metadata for id in "13"] == [{"cost": 2.5}, {}]


def test_warning_lists_every_skipped_record():
    with pytest.warns(RejectedRecordsWarning) as caught_warnings:
        PairModel.create(PairSettings(rank=2)).learn([("a",), ("a", "b"), ("a", "b", "many")])
    assert list(caught_warnings[0].message.causes) == [1, 3]


def test_default_filters_show_repeated_warning():
    script = (
        "import warnings; from eigenstream.errors import RejectedRecordsWarning\n"
        "for _ in range(2): warnings.warn('skipped', RejectedRecordsWarning)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stderr.count("RejectedRecordsWarning: skipped") == 2


def test_sparse_matrix_is_decomposed():
    settings = DocumentSettings(rank=2, weighting="none", normalize=False)
    model = documents.DocumentModel.create(settings).learn(scipy.sparse.csr_matrix([[3, 0, 4], [0, 2, 0]]))
    np.testing.assert_allclose(model.settled().basis.singular_values, [5, 2], 1e-6)


@pytest.mark.parametrize(
    "pairs", [scipy.sparse.coo_array([[3, 0], [0, 2]]), np.array([[0.0, 0, 3], [1, 1, 2]])]
)
def test_matrix_gives_counts_of_pairs(pairs):
    assert PairModel.create(PairSettings(rank=2)).learn(pairs).observations == 5
