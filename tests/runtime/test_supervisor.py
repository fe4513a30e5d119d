"""A child is restarted until ``stop``. A shell script replaces Python, so that it starts quickly."""

import os
import signal
import sys
from contextlib import closing

import psutil
import pytest
from prometheus_client import REGISTRY

from eigenstream.config import RuntimeConfig
from eigenstream.runtime.supervisor import Supervisor
from harness.processes import wait_until

SCRIPT = """#!/bin/sh
echo $$ >> "$PID_FILE"
echo started
exec cat
"""


class FakeProgram:
    def __init__(self, directory):
        self.name, self.path, self._pid_file = directory.name, directory / "python", directory / "pids"
        self.path.write_text(SCRIPT)
        self.path.chmod(0o700)
        self.environment = os.environ | {"PID_FILE": str(self._pid_file)}

    def list_pids(self):
        return [int(pid) for pid in self._pid_file.read_text().split()]

    def kill_latest_child(self):
        os.kill(self.list_pids()[-1], signal.SIGKILL)

    def count_restarts(self):
        return REGISTRY.get_sample_value("eigenstream_restarts_total", {"child": self.name})


@pytest.fixture
def program(request, tmp_path, monkeypatch):
    """A running supervisor. An indirect parameter overrides fields of its ``RuntimeConfig``."""
    program = FakeProgram(tmp_path)
    monkeypatch.setattr(sys, "executable", str(program.path))
    config = RuntimeConfig(restart_delay_s=0.01, **getattr(request, "param", {}))
    program.supervisor = Supervisor(program.name, [], program.environment, [], config)
    with closing(program.supervisor):
        program.supervisor.wait_until_started()
        yield program


def test_dead_child_is_restarted_and_counted_until_stop(program):
    for kill_count in (1, 2):
        program.kill_latest_child()
        wait_until(lambda kill_count=kill_count: len(program.list_pids()) == kill_count + 1)
    program.supervisor.close()
    assert program.count_restarts() == 2
    assert [psutil.pid_exists(pid) for pid in program.list_pids()] == [False] * 3


def test_failed_start_is_retried(program, caplog):
    program.path.chmod(0o600)
    program.kill_latest_child()
    wait_until(lambda: "could not be started" in caplog.text)
    assert program.count_restarts() == 0
    program.path.chmod(0o700)
    wait_until(lambda: len(program.list_pids()) == 2)


@pytest.mark.parametrize("program", [{"child_stop_timeout_s": 0.05}], indirect=True)
def test_child_is_killed_after_stop_timeout(program):
    child = psutil.Process(*program.list_pids())
    child.suspend()
    wait_until(lambda: child.status() == psutil.STATUS_STOPPED)
    program.supervisor.close()
    assert not child.is_running()
