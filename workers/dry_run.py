"""Run work that may kill its process in a child process, so that the worker can observe how it ends.

A worker cannot tell whether its predecessor crashed or was killed. A parent can, from the exit status.
"""

import multiprocessing
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from threadpoolctl import threadpool_limits

from eigenstream import integrity
from eigenstream.errors import UnavailableError
from eigenstream.kernels.svd import CancellationCheck
from eigenstream.models import registry
from eigenstream.models.base import Model
from eigenstream.models.parts import Part, PersistPart
from eigenstream.settings import ServiceSettings
from eigenstream.storage.backends import open_store
from eigenstream.storage.scratch import spill_part
from eigenstream.storage.version_store import VersionStore

_Task = Callable[[PersistPart], object]
_TaskLoader = Callable[[VersionStore], _Task | None]
"""Reads the inputs of a task, so that a crash while reading is not attributed to it. None skips the task."""

# SIGBUS is excluded, because it comes from the disk under a mapped file.
_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGKILL)
_STARTED_MESSAGE = "started"
_POLL_INTERVAL_S = 0.1


class CrashError(Exception):
    """The learner failed on its input, and not because of the disk, the store or the log."""


class DryRunner:
    """Runs a task on the latest version of one model in a child process, and discards the result.

    Each method raises ``CrashError`` if the task kills the child or runs out of memory, and
    ``UnavailableError`` if anything else terminates the child.
    """

    def __init__(self, settings: ServiceSettings, model_name: str) -> None:
        self._settings, self._model_name = settings, model_name

    def apply_batches(self, batches: Sequence[Part], check_cancelled: CancellationCheck) -> None:
        self._run_task(partial(_load_model_task, partial(_apply_batches, batches)), check_cancelled)

    def refine_model(self, check_cancelled: CancellationCheck) -> None:
        self._run_task(partial(_load_model_task, _refine_model), check_cancelled)

    def rebuild_model(self, check_cancelled: CancellationCheck) -> None:
        self._run_task(_load_rebuild_task, check_cancelled)

    def _run_task(self, load_task: _TaskLoader, check_cancelled: CancellationCheck) -> None:
        # The fork server starts with the first dry run, and loads the kernels once for all of them.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(
            target=run_child, args=(self._settings, self._model_name, load_task, sender), name="dry-run"
        )
        with receiver:
            with sender:
                child.start()
            try:
                while child.is_alive():
                    check_cancelled()
                    child.join(_POLL_INTERVAL_S)
            finally:
                child.kill()
                child.join()
            messages = _receive_messages(receiver)
        exit_code = child.exitcode or 0
        child.close()
        if errors := [message for message in messages if message != _STARTED_MESSAGE]:
            raise CrashError(errors[0])
        if _STARTED_MESSAGE in messages and -exit_code in _CRASH_SIGNALS:
            hint = ", as happens when memory runs out" if -exit_code == signal.SIGKILL else ""
            raise CrashError(f"the process died of {signal.Signals(-exit_code).name}{hint}")
        if exit_code:
            raise UnavailableError(f"a dry run was interrupted, with exit code {exit_code}")


def _receive_messages(receiver: Connection) -> list[str]:
    messages = []
    with suppress(EOFError):
        while receiver.poll():
            messages.append(receiver.recv())
    return messages


def _apply_batches(batches: Sequence[Part], model: Model, persist_part: PersistPart) -> None:
    model.apply_batches(batches, persist_part)


def _refine_model(model: Model, persist_part: PersistPart) -> None:
    model.apply_refinement(model.compute_refinement(persist_part), persist_part)


def _load_model_task(function: Callable[[Model, PersistPart], None], store: VersionStore) -> _Task | None:
    manifest, parts = store.open_latest() or (None, {})
    if manifest is None or manifest.deleted or manifest.corruption:
        return None
    return partial(function, registry.restore_model(manifest.settings, manifest.scalar_state, parts))


def _load_rebuild_task(store: VersionStore) -> _Task | None:
    manifest = store.get_latest_manifest()
    if manifest is None or not manifest.corruption:
        return None
    return lambda persist_part: integrity.rebuild_model(store, manifest, persist_part, False)


def run_child(settings: ServiceSettings, model_name: str, load_task: _TaskLoader, parent: Connection) -> None:
    """Run one task in the child process, and report its start and any lack of memory to ``parent``."""
    with suppress(OSError):
        # The OOM killer then selects this process, and not the worker.
        Path("/proc/self/oom_score_adj").write_text("1000")
    # BLAS threads spin after each call, and would compete with the kernels' threads.
    threadpool_limits(1, user_api="blas")
    if (task := load_task(open_store(settings).get_version_store(model_name))) is None:
        return
    parent.send(_STARTED_MESSAGE)
    # The worker can safely handle any other exception itself.
    with suppress(Exception):
        try:
            task(partial(spill_part, settings.data_dir))
        except MemoryError as error:
            parent.send(f"memory ran out: {error}")
