"""The hybrid rate under the residual criterion: constant within a pass, and halved after a poor pass."""

import numpy as np

from eigenstream.kernels.jit import Float64Array
from eigenstream.models.sequential.training_state import TrainingState

_MIN_GAIN, _MAX_GAIN = 1e-6, 4.0
_GAIN_PER_RESIDUAL = 100
_MIN_EFFICIENCY = 0.05


def adapt_gains(state: TrainingState, values: Float64Array, residuals: Float64Array) -> None:
    """Set ``state.gains`` for the next pass from the active vectors' Rayleigh ``values`` and ``residuals``.

    If a vector improves far less than its residual predicts, the rate is too high for it.
    """
    lead = int(np.argmax(residuals > state.threshold))
    residual = min(float(residuals[lead]), 1)
    log_value = float(np.log(max(abs(values[lead]), np.finfo(float).tiny)))
    is_stalled = log_value - state.captured < _MIN_EFFICIENCY * state.expected_improvement
    if len(state.gains) != len(residuals):
        state.gains = (_GAIN_PER_RESIDUAL * residuals).clip(_MIN_GAIN, _MAX_GAIN).tolist()
    elif lead == state.lead_index and values[lead] > 0 and is_stalled:
        # Noise in the earlier vectors may be the cause, so their gains are also halved.
        state.gains[: lead + 1] = [max(gain / 2, _MIN_GAIN) for gain in state.gains[: lead + 1]]
    state.gains[lead] = max(state.gains[lead], residual / _GAIN_PER_RESIDUAL)
    state.lead_index, state.captured = lead, log_value
    state.expected_improvement = state.gains[lead] * residual**2
