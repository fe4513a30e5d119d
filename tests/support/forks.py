"""The real commands, in processes forked from one that has already loaded the kernels."""

import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from multiprocessing import forkserver

from harness.processes import Service

_PRELOADED_MODULES = [
    "pytest",
    "eigenstream.cli.service",
    "eigenstream.runtime.launch",
    "eigenstream.app.server",
    "eigenstream.workers.worker",
    "tests.support.loaded_kernels",
    __name__,
]


def _run_command(forkserver_state, arguments, environment, output_path, prepare):
    from eigenstream.cli import main

    os.environ.clear()
    os.environ.update(environment)
    with output_path.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    if forkserver_state:
        # The worker's dry runs then fork from the test's fork server, and need not load the kernels.
        vars(forkserver._forkserver).update(forkserver_state, ensure_running=lambda: None)
    if prepare:
        prepare()
    sys.argv = ["eigenstream", *arguments]
    main()


class ForkedProcess:
    """The subset of ``subprocess.Popen`` that the tests use."""

    def __init__(self, shares_fork_server, *arguments):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED_MODULES)
        forkserver.ensure_running()
        state = vars(forkserver._forkserver)
        forkserver_state = {name: state[name] for name in state if name.endswith(("_address", "_authkey"))}
        self._process = context.Process(
            target=_run_command, args=(shares_fork_server and forkserver_state, *arguments)
        )
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self):
        self._process.join()
        return self.returncode

    def send_signal(self, signal_number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal_number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkedService(Service):
    def __init__(self, data_dir, redis_url=None):
        super().__init__(data_dir, redis_url)
        # Short leases speed up a takeover, and make it likelier that two workers overlap.
        # At its usual priority the worker would starve, while the tests that poll it use both cores.
        self.configure(lease_ttl_s=1.0, worker_niceness=0)
        self.prepare = None
        """A function that each new process calls before its command."""
        self.shares_fork_server = True
        """If false, a worker starts its own fork server for dry runs, as it does in a deployment."""
        self._output_path = data_dir.with_suffix(".log")
        self._output_path.touch()

    def _launch(self, *arguments):
        return ForkedProcess(
            self.shares_fork_server, arguments, self.environment, self._output_path, self.prepare
        )

    def output(self):
        """Return everything that the processes have logged."""
        return self._output_path.read_text(errors="replace")

    def close(self):
        super().close()
        print(self.output(), file=sys.stderr)
