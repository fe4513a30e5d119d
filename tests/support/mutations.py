"""Seeded mutations of a model's state, which checksums cannot detect."""

import os
from copy import deepcopy

import numpy as np

FUZZ_SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
"""How many times longer than usual to fuzz. docs/limits.md has the command for a long run."""
_DTYPES = ["?", "u1", "i1", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
_SMALL_NUMBERS = [0, 1, -1, 2, -2, 255, 0.5]
_INTEGER_LIMITS = [2**31 - 1, 2**31, 2**53, 2**63 - 1]
_NUMBERS = [*_SMALL_NUMBERS, *_INTEGER_LIMITS, 1e-300, 1e-30, 1e14, 1e30, 1e100, 1e308]
_NON_FINITE_NUMBERS = [np.nan, np.inf, -np.inf]
_OTHER_JSON_VALUES = [None, True, False, "", "1", [], [1], [[]], {}, {"a": 1}, 10**30]
_SETTING_VALUES = {
    "rank": [1, 2, 40],
    "store": [True, False],
    "half_life": [None, 1, 1e15],
    "random_indexing": [None, 16, 64],
    "weighting": ["none", "tfidf", "association"],
    "normalize": [True, False],
    "order": [2, 3, 4],
    "count_rank": [0, 1, 9],
    "kind": ["documents", "pairs", "ngrams"],
    "learner": [{"type": "block"}, {"type": "sequential", "criterion": "movement", "threshold": 0.5}],
}


def choose_random(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def _mutate_shape(rng, array):
    axis = int(rng.integers(array.ndim))
    size = array.shape[axis]
    length = choose_random(rng, [0, 1, max(size - 1, 0), size + 1, max(size - 16, 0), size + 16, 2 * size])
    resized = array.take(np.arange(length), axis, mode="wrap") if size else array
    return choose_random(
        rng, [resized] * 4 + [array.T, array.ravel(), array[None], np.zeros((), array.dtype)]
    )


def _mutate_values(rng, array):
    flat = array.flatten()
    selection = choose_random(rng, [0, -1, rng.integers(flat.size), slice(None)])
    old_value, number = flat[selection].astype(float), choose_random(rng, _NUMBERS + _NON_FINITE_NUMBERS)
    new_value = choose_random(
        rng,
        [
            number,
            old_value * number,
            old_value + 1,
            old_value - 1,
            -old_value,
            choose_random(rng, flat),
            rng.permutation(flat)[selection],
        ],
    )
    flat[selection] = np.asarray(new_value).astype(flat.dtype)
    return flat.reshape(array.shape)


def _mutate_array(rng, parts):
    part = parts[role := choose_random(rng, parts)]
    array, draw = part[name := choose_random(rng, part)], rng.random()
    if draw < 0.05:
        del part[name]
    elif draw < 0.15:
        part[name] = array.astype(choose_random(rng, _DTYPES))
    elif array.ndim:
        part[name] = (_mutate_values if draw > 0.4 and array.size else _mutate_shape)(rng, array)
    return f"{role} {name}"


def _iter_json_locations(value, path=""):
    """Yield the container, key and path of every element of the nested JSON ``value``."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key, f"{path}.{key}"
            yield from _iter_json_locations(value[key], f"{path}.{key}")


def _list_nearby_values(value):
    if isinstance(value, bool):
        return [not value]
    return [value + 1, value - 1, 9 * value] if isinstance(value, int | float) else []


def _mutate_scalar_state(rng, scalar_state):
    container, key, path = choose_random(rng, list(_iter_json_locations(scalar_state)))
    container[key] = new_value = choose_random(
        rng,
        _NUMBERS
        + _NON_FINITE_NUMBERS
        + deepcopy(_OTHER_JSON_VALUES)
        + 8 * _list_nearby_values(container[key]),
    )
    if rng.random() < 0.05:
        del container[key]
    return f"scalar_state{path} = {new_value}"


def mutate_state(rng, settings, scalar_state, parts, donor_parts):
    """Mutate the state in place, possibly with one of ``donor_parts``, and describe the mutation."""
    draw = rng.random()
    if draw < 0.25:
        return _mutate_scalar_state(rng, scalar_state)
    if draw < 0.3:
        name = choose_random(rng, sorted(_SETTING_VALUES.keys() & settings.keys()))
        settings[name] = choose_random(rng, _SETTING_VALUES[name])
        return f"{name} = {settings[name]}"
    if draw < 0.33:
        del parts[role := choose_random(rng, parts)]
        return f"no {role}"
    if draw < 0.4:
        parts[role] = dict(donor_parts[role := choose_random(rng, donor_parts)])
        return f"another {role}"
    with np.errstate(all="ignore"):
        return _mutate_array(rng, parts)
