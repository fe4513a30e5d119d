"""The examples in the README and the docs run and print what they show, and the links resolve.

A page's `console` and `python` blocks run in order, in one empty directory and one namespace. In expected
output, … stands for anything on its line, or alone on a line for any lines. Runs of spaces count as one.
"""

import io
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing, redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from eigenstream.cli import main
from tests.support.forks import ForkedService

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```(console|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
SOURCE_PATH = re.compile(r"`((?:app|benchmarks|kernels|openapi|src|tests|workers)/[\w./-]*)`")
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES_WITH_EXAMPLES = [page for page in PAGES if BLOCK.search(page.read_text())]

# A command continues through quotes, escaped newlines and a here-document.
STEP = re.compile(
    r"""^\$\ (?P<command>(?P<arguments>(?:'[^']*'|"[^"]*"|\\.|<(?!<)|[^'"\\\n<])+)
        (?:<<'EOF'\n(?P<input>.*?)^EOF)?)\n(?P<expected>.*?)(?=^\$\ |\Z)""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """``eigenstream serve``, as the pages assume."""
    with closing(ForkedService(tmp_path_factory.mktemp("manual") / "data")) as service:
        service.start("serve")
        yield service


def run_in_process(arguments, stdin_text):
    """Return stdout and stderr interleaved. Running in process saves starting Python for each command."""
    with (
        pytest.MonkeyPatch.context() as patch,
        redirect_stdout(io.StringIO()) as output,
        redirect_stderr(output),
    ):
        patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin_text.encode())))
        with pytest.raises(SystemExit) as exit_info:
            main(arguments)
    assert exit_info.value.code == 0, output.getvalue()
    return output.getvalue()


def run_step(step):
    arguments = step["arguments"]
    unquoted = re.sub(r"'[^']*'|\"[^\"$]*\"", "", step["arguments"])
    if arguments.startswith("eigenstream ") and not re.search(r"[|<>&;$*]", unquoted):
        return run_in_process(shlex.split(arguments.replace("\\\n", " "))[1:], step["input"] or "")
    if "curl" in arguments and not shutil.which("curl"):
        pytest.skip("curl is not on PATH")
    script = f'eigenstream() {{ {shlex.quote(sys.executable)} -m eigenstream "$@"; }}\n{step["command"]}'
    result = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def matches_output(expected, actual):
    def normalize_lines(text):
        return [" ".join(line.split()) for line in text.strip().splitlines()]

    pattern = "".join(
        r"(?:.*\n)*" if line == "…" else ".*".join(map(re.escape, line.split("…"))) + r"\n"
        for line in normalize_lines(expected)
    )
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in normalize_lines(actual)))


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_produce_documented_output(service, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EIGENSTREAM_URL", service.url)
    monkeypatch.setenv("EIGENSTREAM_STATE_DIR", str(tmp_path / ".state"))
    namespace = {}
    for language, block in BLOCK.findall(re.sub(r"(http://)?localhost:8000", service.url, page.read_text())):
        if language == "python":
            assert "assert" in block, "an example must show its result"
            exec(block, namespace)
            continue
        steps = list(STEP.finditer(block))
        assert "".join(step[0] for step in steps) == block, "a session is commands and their output"
        for step in steps:
            actual = run_step(step)
            assert matches_output(step["expected"], actual), f"$ {step['command']}\n{actual}"


def test_unexpected_output_does_not_match():
    assert matches_output("a  0.…\n…\nz", "a 0.5\nb\nc\nz\n")
    assert not matches_output("a …", "a 1\nb")
    assert not matches_output("", "a")


def find_anchors(page):
    """Return the anchors that GitHub generates for the headings of ``page``."""
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def iter_links(page):
    """Yield the file and the anchor of each link within the project."""
    for path, anchor in LINK.findall(page.read_text()):
        yield (page.parent / path).resolve() if path else page, anchor


def test_link_targets_exist():
    broken = [
        f"{page.name}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in iter_links(page)
        if not target.exists() or (anchor and anchor not in find_anchors(target))
    ]
    assert broken == []


def test_referenced_source_files_exist():
    source_paths = [(page.name, path) for page in PAGES for path in SOURCE_PATH.findall(page.read_text())]
    assert source_paths
    assert [(page, path) for page, path in source_paths if not (ROOT / path).exists()] == []


def test_readme_links_to_every_page():
    linked_pages = {target for target, _ in iter_links(README)}
    assert [page.name for page in PAGES if page != README and page not in linked_pages] == []
