"""Signed powers of counts."""

import numpy as np
import pytest

from eigenstream.kernels.association import apply_signed_power
from eigenstream.kernels.count_table import (
    CountRows,
)


@pytest.mark.parametrize("power", [0.4, 1])
def test_signed_powers_and_marginals_match_dense_reference(power):
    table = np.random.default_rng(0).choice([0, 1, 2, 255, 256, 0.3, -4, 1e40], (6, 9))
    count_rows = CountRows(np.arange(0, 55, 9), np.tile(np.arange(9, dtype=np.int32), 6), table.ravel())
    (values, max_magnitude, by_row, by_column) = apply_signed_power(count_rows, power, 9)
    magnitudes = np.abs(table) ** power
    np.testing.assert_allclose(
        values, (np.sign(table) * magnitudes).ravel() / magnitudes.max(), rtol=1e-6, atol=1e-38
    )
    np.testing.assert_allclose(
        [max_magnitude, *by_row, *by_column], [magnitudes.max(), *magnitudes.sum(1), *magnitudes.sum(0)]
    )
