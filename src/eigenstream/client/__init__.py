"""A typed client for the service. It imports no kernels, and NumPy only when a response has an array."""

from eigenstream.client.model import RemoteModel
from eigenstream.client.service import Client

__all__ = ["Client", "RemoteModel"]
