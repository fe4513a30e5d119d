"""Eigenstream learns the SVD of an endless stream."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eigenstream.client import Client
else:

    def __getattr__(name):
        # The service's own processes import this package too, and do not need the client.
        if name != "Client":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from eigenstream.client import Client

        return Client


__all__ = ["Client"]
