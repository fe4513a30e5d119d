"""Make the real learner fail on certain words, in the process that calls ``install``."""

import errno
import resource
import signal

import numpy as np

from eigenstream.models.documents import DocumentModel
from eigenstream.workers import dry_run

FATAL_SEED = 13
"""A model with this seed kills its process in every refinement and every rebuild."""

_apply_batches = DocumentModel.apply_batches
_compute_refinement = DocumentModel.compute_refinement
_rebuild_derived_state = DocumentModel.rebuild_derived_state
_run_child = dry_run.run_child


def _apply_batches_or_fail(model, batches, persist_part):
    content = b"".join(array.tobytes() for batch in batches for array in batch.values())
    if b"RAISE" in content:
        raise IndexError("poisoned")
    if b"NOSPACE" in content:
        raise OSError(errno.ENOSPC, "No space left on device")
    for signal_number in (signal.SIGSEGV, signal.SIGKILL):
        if signal_number.name.encode() in content:
            signal.raise_signal(signal_number)
    if b"NOMEMORY" in content:
        raise MemoryError("poisoned")
    return _apply_batches(model, batches, persist_part)


def _compute_refinement_or_crash(model, *arguments):
    if model.settings.seed == FATAL_SEED and model.observations:
        signal.raise_signal(signal.SIGSEGV)
    return _compute_refinement(model, *arguments)


def _rebuild_or_crash(settings, state, persist_part, *arguments):
    if settings.seed == FATAL_SEED:
        persist_part({"values": np.arange(10)})
        signal.raise_signal(signal.SIGSEGV)
    return _rebuild_derived_state(settings, state, persist_part, *arguments)


def _run_poisoned_child(*arguments):
    install()
    _run_child(*arguments)


def install():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    DocumentModel.apply_batches = _apply_batches_or_fail
    DocumentModel.compute_refinement = _compute_refinement_or_crash
    DocumentModel.rebuild_derived_state = staticmethod(_rebuild_or_crash)
    dry_run.run_child = _run_poisoned_child
