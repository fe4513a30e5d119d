"""Bundles and manifests in their encoded form."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from eigenstream.errors import StorageError
from eigenstream.storage import bundle
from eigenstream.storage.manifest import Manifest, decode_manifest, encode_manifest

any_array = numpy_strategies.arrays(
    st.sampled_from(["u1", "i4", "f4", "f8"]), numpy_strategies.array_shapes(min_side=0, max_dims=2)
)


@given(st.dictionaries(st.text(), any_array))
def test_bundle_round_trips(arrays):
    unpacked = bundle.unpack_arrays(bundle.pack_arrays(arrays), "a bundle")
    assert list(unpacked) == list(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(unpacked[name], array, strict=True)


@pytest.mark.parametrize(
    ("content", "decode"),
    [
        (bundle.pack_arrays({"a": np.arange(9), "b": np.ones(3, "f4")}), bundle.unpack_arrays),
        (encode_manifest(Manifest(name="m", version=12, scalar_state={"seen": [0.5, 3]})), decode_manifest),
    ],
    ids=["bundle", "manifest"],
)
def test_every_bit_flip_truncation_and_extension_is_detected(content, decode):
    assert decode(content, "the content")
    for index, byte in enumerate(content):
        flipped_contents = [
            content[:index] + bytes([byte ^ 1 << bit]) + content[index + 1 :] for bit in range(8)
        ]
        for corrupt_content in (content[:index], content + bytes(index + 1), *flipped_contents):
            with pytest.raises(StorageError):
                decode(corrupt_content, "the content")
