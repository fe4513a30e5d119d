"""Real servers on free loopback ports, for the tests and the benchmarks."""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import httpx
import psutil
import redis

from eigenstream.config import CONFIG_VARIABLE

_MIN_POLL_INTERVAL_S, _MAX_POLL_INTERVAL_S = 0.01, 0.2


def find_free_port():
    """Return a port that the system will not assign for a minute, so that a slow server can still bind it.

    The port is reserved by a connection in TIME_WAIT, which a server ignores by setting SO_REUSEADDR.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def wait_until(condition, timeout_s=120, tolerate=()):
    """Poll until ``condition`` returns a truthy value, and return it.

    The interval grows with the time waited, so that polling leaves the CPU to the awaited work.
    """
    started_at = time.monotonic()
    deadline = started_at + timeout_s
    while True:
        try:
            if result := condition():
                return result
        except tolerate:
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(min(max((time.monotonic() - started_at) / 10, _MIN_POLL_INTERVAL_S), _MAX_POLL_INTERVAL_S))


class RedisServer:
    """A Redis server, configured as in docker-compose.yml."""

    def __init__(self, directory, *options, program="redis-server"):
        self._directory, self._options, self._program = directory, options, program
        self.port = find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        directory.mkdir(parents=True, exist_ok=True)
        self.start()

    def start(self, *overrides):
        options = f"--bind 127.0.0.1 --port {self.port} --appendonly yes --appendfsync always".split()
        command = [
            self._program,
            *options,
            "--save",
            "",
            "--dir",
            self._directory,
            *self._options,
            *overrides,
        ]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_until(lambda: self.execute_command("PING"), tolerate=redis.RedisError)

    def execute_command(self, *arguments):
        with redis.Redis.from_url(self.url) as client:
            return client.execute_command(*arguments)

    def close(self):
        self._process.kill()
        self._process.wait()


class RedisCluster:
    """Three primaries. ``url`` is the ordinary address of the first."""

    def __init__(self, directory):
        bus_ports = [str(find_free_port()) for _ in range(3)]
        self.nodes = [
            RedisServer(directory / bus_port, "--cluster-enabled", "yes", "--cluster-port", bus_port)
            for bus_port in bus_ports
        ]
        self.url = self.nodes[0].url
        for index, (node, bus_port) in enumerate(zip(self.nodes, bus_ports, strict=True)):
            node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            node.execute_command("CLUSTER", "ADDSLOTSRANGE", 16384 * index // 3, 16384 * (index + 1) // 3 - 1)
            for peer in self.nodes[:index]:
                peer.execute_command("CLUSTER", "MEET", "127.0.0.1", node.port, bus_port)
        wait_until(self.is_healthy)

    def is_healthy(self):
        return all(b"cluster_state:ok" in node.execute_command("CLUSTER", "INFO") for node in self.nodes)

    def move_slot(self, name, on_stage):
        """Move a model's slot to another node, key by key, calling ``on_stage`` at each stage."""
        slot = self.nodes[0].execute_command("CLUSTER", "KEYSLOT", name)
        source = next(node for node in self.nodes if node.execute_command("CLUSTER", "COUNTKEYSINSLOT", slot))
        target = self.nodes[self.nodes.index(source) - 1]
        source_id, target_id = (node.execute_command("CLUSTER", "MYID") for node in (source, target))
        target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        on_stage()
        while keys := source.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 1):
            source.execute_command("MIGRATE", "127.0.0.1", target.port, keys[0], 0, 10_000)
            on_stage()
        for node in (target, source):
            node.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)
        on_stage()

    def close(self):
        for node in self.nodes:
            node.close()


class _PoolPerThread(threading.local, httpx.BaseTransport):
    """In a shared pool, one thread can mistake another's response for a disconnect, and close it."""

    def __init__(self):
        # The service speaks plain HTTP, and loading certificates is slow.
        self._pool = httpx.HTTPTransport(verify=False)

    def handle_request(self, request):
        return self._pool.handle_request(request)

    def close(self):
        self._pool.close()


class Service:
    """Eigenstream's commands on one data directory and one log, and a client for them."""

    def __init__(
        self, data_dir, redis_url=None, program=(sys.executable, "-m", "eigenstream"), variables=None
    ):
        self.data_dir, self._program = data_dir, program
        port = find_free_port()
        inherited = {name: value for name, value in os.environ.items() if "EIGENSTREAM" not in name}
        self.environment = inherited | {
            "EIGENSTREAM_DATA_DIR": str(data_dir),
            "EIGENSTREAM_PORT": str(port),
            "EIGENSTREAM_REDIS": redis_url or "",
            **(variables or {}),
        }
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=600, trust_env=False, transport=_PoolPerThread())
        self._processes = []

    def start(self, command, *options, probe="/readyz"):
        process = self.launch(command, *options)

        def is_ready():
            assert process.poll() is None, f"{command} exited with status {process.returncode}"
            return command == "worker" or self.http.get(probe).is_success

        wait_until(is_ready, tolerate=httpx.TransportError)
        return process

    def configure(self, **overrides):
        """Override fields of ``RuntimeConfig`` in the processes that start from now on."""
        config = json.loads(self.environment.get(CONFIG_VARIABLE, "{}")) | overrides
        self.environment[CONFIG_VARIABLE] = json.dumps(config)

    def launch(self, *arguments):
        """Start a command without waiting for it."""
        self._processes.append(process := self._launch(*arguments))
        return process

    def _launch(self, *arguments):
        return subprocess.Popen([*self._program, *arguments], env=self.environment, cwd=self.data_dir.parent)

    def kill(self, process):
        """Send SIGKILL to ``process`` and its descendants, so that none can clean up."""
        children = []
        if process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        process.wait()

    def pause(self, process):
        """Send SIGSTOP while ``process`` does not hold SQLite's write lock, which would block all others."""
        with (self.data_dir / "log.lock").open("a") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            process.send_signal(signal.SIGSTOP)
            wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)

    def close(self):
        self.http.close()
        for process in self._processes:
            self.kill(process)
