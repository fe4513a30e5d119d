"""Compare a wheel, built from the sdist, with the tree: setuptools drops unlisted packages silently.

With ``--install``, also install the wheel and the last commit's git URL outside the checkout, without and
then with the extras, and use each. That takes several minutes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

PACKAGE_DIRECTORIES = {"src/eigenstream": "", "app": "app", "kernels": "kernels", "workers": "workers"}
EXTRAS = "[dask,files,s3,sklearn]"
SMOKE_TEST = Path(__file__).with_name("use_installation.py").absolute()


def build_wheel(output_directory: Path) -> Path:
    command = [sys.executable, "-m", "build", "--outdir", output_directory]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return next(output_directory.glob("*.whl"))


def validate_contents(wheel_path: Path) -> None:
    expected = {
        Path("eigenstream", package, file.relative_to(directory)).as_posix()
        for directory, package in PACKAGE_DIRECTORIES.items()
        for file in Path(directory).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    with zipfile.ZipFile(wheel_path) as wheel:
        packaged = {name for name in wheel.namelist() if name.startswith("eigenstream/")}
    if packaged != expected:
        sys.exit(f"the wheel and the tree differ in: {sorted(packaged ^ expected)}")
    print(f"The wheel has all {len(expected)} files.")


def validate_installations(wheel_path: Path, directory: Path) -> None:
    """Install into one environment in turn, so that the kernels are compiled only once."""
    venv.create(directory / "venv", with_pip=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["NUMBA_CACHE_DIR"] = str(directory / "cache")

    def run_python(*arguments: str | Path) -> None:
        subprocess.run(
            [directory / "venv/bin/python", *arguments], check=True, cwd=directory, env=environment
        )

    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    for extras in ("", EXTRAS):
        for url in (wheel_path.as_uri(), f"git+file://localhost{Path.cwd()}@{commit}"):
            run_python("-m", "pip", "install", "--quiet", f"eigenstream{extras} @ {url}")
            run_python(SMOKE_TEST, "extras" if extras else "base")
            run_python("-m", "pip", "uninstall", "--quiet", "--yes", "eigenstream")
            print(f"eigenstream{extras} works from {url}", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--install", action="store_true")
options = parser.parse_args()
with tempfile.TemporaryDirectory() as temporary_directory:
    wheel_path = build_wheel(Path(temporary_directory))
    validate_contents(wheel_path)
    if options.install:
        validate_installations(wheel_path, Path(temporary_directory))
