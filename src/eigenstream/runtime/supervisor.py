"""Restart a child process whenever it exits, and the child's side of that protocol."""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from threading import Event, Lock, Thread

from prometheus_client import Counter

from eigenstream.config import DEFAULT_CONFIG, RuntimeConfig

_logger = logging.getLogger(__name__)
_RESTARTS = Counter("eigenstream_restarts", "Child processes that exited and were replaced.", ["child"])


class Supervisor:
    """Starts one of Eigenstream's commands immediately, and again whenever it exits.

    Every user of a machine can read a process's arguments, so settings go in ``environment``.
    The child inherits the file ``descriptors``.
    """

    def __init__(
        self,
        name: str,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        descriptors: Sequence[int],
        config: RuntimeConfig = DEFAULT_CONFIG,
    ) -> None:
        self._name, self._arguments, self._config = name, arguments, config
        self._environment, self._descriptors = environment, descriptors
        self._restart_counter = _RESTARTS.labels(name)
        self._stop_event = Event()
        self._started_event = Event()
        self._lock = Lock()
        self._child = self._spawn_child()
        self._monitor_thread = Thread(target=self._monitor_child, name="supervisor", daemon=True)
        self._monitor_thread.start()

    def wait_until_started(self) -> None:
        """Wait until the first child has loaded its kernels or has exited."""
        self._started_event.wait()

    def stop(self) -> None:
        """Send SIGTERM, which makes the child drain, and stop restarting it."""
        with self._lock:
            if not self._stop_event.is_set():
                self._stop_event.set()
                self._child.terminate()

    def close(self) -> None:
        """Stop the child and wait for it. Killing it after the timeout loses no acknowledged write."""
        self.stop()
        self._monitor_thread.join(self._config.child_stop_timeout_s)
        if self._monitor_thread.is_alive():
            _logger.warning("a process did not stop in time, and is killed", extra={"child": self._name})
            self._child.kill()
            self._monitor_thread.join()

    def _spawn_child(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "eigenstream", *self._arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
            pass_fds=self._descriptors,
            process_group=0,
        )

    def _monitor_child(self) -> None:
        while True:
            with self._child as child:
                assert child.stdout is not None
                child.stdout.readline()
                self._started_event.set()
                status = child.wait()
            if not self._restart_child(status):
                return

    def _restart_child(self, status: int) -> bool:
        """Start another child after an exit with ``status``. Return False if ``stop`` was called first."""
        while not self._stop_event.wait(self._config.restart_delay_s):
            _logger.warning(
                "a process exited; starting another", extra={"child": self._name, "status": status}
            )
            try:
                with self._lock:
                    if not self._stop_event.is_set():
                        self._child = self._spawn_child()
                        self._restart_counter.inc()
                        return True
            except OSError:
                _logger.exception("a process could not be started", extra={"child": self._name})
        return False


def stop_with_supervisor() -> None:
    """Send this process SIGTERM when its standard input closes, which any exit of the parent causes."""

    def wait_for_parent_exit() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    Thread(target=wait_for_parent_exit, name="parent", daemon=True).start()


def report_started() -> None:
    print("started", flush=True)
