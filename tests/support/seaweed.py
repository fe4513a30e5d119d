"""A real S3 server on loopback: SeaweedFS, with one bucket and one pair of keys."""

import json
import os
import subprocess
import uuid
from pathlib import Path

import pytest
from obstore.exceptions import BaseError
from obstore.store import S3Store

from harness.processes import find_free_port, wait_until
from tests.support.programs import require

_KEY, _SECRET, _BUCKET = "eigenstream-tests", "not-a-secret", "models"


class Seaweed:
    def __init__(self, directory):
        require("weed", "S3")
        identity = {"name": "tests", "credentials": [{"accessKey": _KEY, "secretKey": _SECRET}]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity | {"actions": ["Admin"]}]}))
        servers = ("master", "volume", "filer", "s3")
        ports = {f"{server}.{port}": find_free_port() for server in servers for port in ("port", "port.grpc")}
        self.port, self._ports = ports["s3.port"], ports.values()
        options = ports | {
            "dir": directory,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3.ip.bind": "127.0.0.1",
            "s3.port.iceberg": 0,
            "s3.config": directory / "s3.json",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.minFreeSpace": 0,
        }
        with (directory / "weed.log").open("w") as log:
            self.process = subprocess.Popen(
                ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())],
                cwd=directory,
                stdout=log,
                stderr=log,
            )
        try:
            wait_until(self._accepts_writes, tolerate=(BaseError, FileNotFoundError))
        except BaseException:
            self.close()
            raise

    def _accepts_writes(self):
        """Return whether writes succeed. The first creates the bucket; others block for the first 15 s."""
        assert self.process.poll() is None, "weed exited; weed.log has the cause"
        client = self.create_client(f"s3://{_BUCKET}", timeout="1s")
        return all(client.put(key, b"ready") for key in ("first", "second"))

    def _build_environment(self, port=None):
        """Return an endpoint and keys, so that the client looks for credentials nowhere else."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port or self.port}",
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_REGION": "us-east-1",
            "NO_PROXY": "127.0.0.1",
        }

    def configure_environment(self, monkeypatch, port=None):
        """Point this process and its children at this server, whatever account the environment names."""
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in self._build_environment(port).items():
            monkeypatch.setenv(name, value)

    def create_client(self, url, timeout="60s"):
        with pytest.MonkeyPatch.context() as monkeypatch:
            self.configure_environment(monkeypatch)
            return S3Store.from_url(
                url, client_options={"allow_http": True, "timeout": timeout}, retry_config={"max_retries": 0}
            )

    def generate_url(self):
        return f"s3://{_BUCKET}/{uuid.uuid4().hex}"

    def close(self):
        self.process.kill()
        self.process.wait()
        # weed puts a socket for each of its ports here, whatever its data directory.
        for port in self._ports:
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()
