"""Use an installed Eigenstream as a new user would. The argument is ``base`` or ``extras``."""

import os
import socket
import subprocess
import sys
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import httpx
import tenacity

from eigenstream import Client

EXTRA_MODULES = ("distributed", "docx", "obstore", "pyarrow", "sklearn")
COMMAND = Path(sys.executable).with_name("eigenstream")
START_TIMEOUT_S = 600


def use_service(directory: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    os.environ.update(EIGENSTREAM_URL=url, EIGENSTREAM_STATE_DIR=str(directory / "state"))
    arguments = ["serve", "--port", str(port), "--data-dir", directory / "data", "--log-level", "warning"]
    with subprocess.Popen([COMMAND, *arguments]) as service, Client() as client:
        try:
            tenacity.Retrying(
                retry=tenacity.retry_if_not_result(bool),
                wait=tenacity.wait_fixed(1),
                stop=tenacity.stop_after_delay(START_TIMEOUT_S),
            )(lambda: service.poll() is not None or client.ready())
            (directory / "notes.csv").write_text("id,text\na,printer jams\nb,wifi drops\n")
            subprocess.run([COMMAND, "ingest", "notes", directory / "notes.csv", "--wait"], check=True)
            assert client.model("notes").search("printer").hits[0].id == "a"
            for path in ("/", "/docs", "/static/plotly.min.js"):
                httpx.get(url + path, trust_env=False).raise_for_status()
        finally:
            service.terminate()


with tempfile.TemporaryDirectory() as temporary_directory:
    use_service(Path(temporary_directory))
if sys.argv[1] == "base":
    assert not any(map(find_spec, (*EXTRA_MODULES, "pandas"))), "the base install has a heavy dependency"
else:
    for module in EXTRA_MODULES:
        import_module(module)
    estimator = import_module("eigenstream.sklearn").StreamingLSA(2)
    assert estimator.fit_transform(["printer jams", "wifi drops"]).shape == (2, 2)
