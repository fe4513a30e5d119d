"""Locks and ports, which a command acquires before it loads anything so that a conflict fails fast."""

import errno
import fcntl
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from eigenstream.errors import StartupError
from eigenstream.storage import data_directory


@contextmanager
def lock_data_directory(data_dir: Path) -> Iterator[None]:
    """Lock ``data_dir`` exclusively. The kernel releases the lock if the process dies."""
    with ExitStack() as stack:
        with data_directory.prepare_data_directory(data_dir):
            lock_file = stack.enter_context((data_dir / "serve.lock").open("ab"))
            try:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StartupError(
                    f"another `eigenstream serve` is already using the data directory {data_dir}; stop it, "
                    "choose another directory with --data-dir, "
                    "or add processes to it with `eigenstream api` or `eigenstream worker`"
                ) from None
        yield


class BoundPort:
    """A bound socket. Until ``listen`` it refuses connections, which would otherwise wait and time out.

    ``option`` is the command-line option that errors name.
    """

    def __init__(self, host: str, port: int, option: str) -> None:
        self._host = host
        self._port = port
        self._option = option
        with self._translate_errors():
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self.socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self.socket.bind((host, port))

    def listen(self) -> str:
        """Start listening, and return the URL by which this machine reaches the port."""
        with self._translate_errors():
            self.socket.listen()
        address, port = self.socket.getsockname()[:2]
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise StartupError(
                    f"port {self._port} of {self._host} is already in use; "
                    f"stop the program that uses it, or choose another with {self._option}"
                ) from None
            raise StartupError(
                f"cannot listen on port {self._port} of {self._host}: {error.strerror}; "
                f"check --host and {self._option}"
            ) from None
