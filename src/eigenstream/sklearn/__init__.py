"""scikit-learn estimators that run in process, on the models and kernels of the service."""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ModuleNotFoundError(
        "eigenstream.sklearn needs scikit-learn, which is in the extra `sklearn`; "
        "run: pip install scikit-learn",
        name="sklearn",
    )

from eigenstream.sklearn.lsa import StreamingLSA
from eigenstream.sklearn.svd import StreamingSVD

__all__ = ["StreamingLSA", "StreamingSVD"]
