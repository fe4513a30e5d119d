"""Format measurements, and store them in the Markdown tables that follow ``<!-- name -->`` markers."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

RESULTS_PAGE = Path(__file__).with_name("results.md")
SUMMARY_PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
COMPARISON_HEADER = ["Job", "Peer", "Corpus", "Ours", "Theirs", "Ratio", "Quality: ours; theirs"]
CURL_BASELINE = "one POST by curl"
IDLE_BASELINE = "the same at rest"
"""These two are Eigenstream itself, so the summary leaves them out."""


def format_number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def format_duration(seconds):
    for unit, scale in [("s", 1), ("ms", 1e-3), ("µs", 1e-6)]:
        if seconds >= scale:
            return f"{format_number(seconds / scale)} {unit}"
    return f"{format_number(seconds / 1e-9)} ns"


def format_row(cells):
    return f"| {' | '.join(format_number(cell) if isinstance(cell, float) else cell for cell in cells)} |"


class Comparison(NamedTuple):
    """Two costs of one job. A ratio above 1 means that Eigenstream's is lower."""

    job: str
    peer: str
    our_cost: float
    peer_cost: float
    quality: str = ""
    format_cost: Callable[[float], str] = format_duration

    def to_row(self, corpus_name):
        costs = map(self.format_cost, (self.our_cost, self.peer_cost))
        ratio = format_number(self.peer_cost / self.our_cost)
        return [self.job, self.peer, corpus_name, *costs, f"{ratio}×", self.quality]


def _find_table(page, name):
    return re.search(rf"<!-- {name} -->\n(.*?)<!-- end -->", page.read_text(), re.DOTALL)


def _read_rows(name):
    return [line[2:-2].split(" | ") for line in _find_table(RESULTS_PAGE, name)[1].splitlines()[2:]]


def _write_table(page, name, header, rows):
    table = "\n".join([format_row(header), "|---" * len(header) + "|", *map(format_row, rows)])
    match = _find_table(page, name)
    page.write_text(f"{match.string[: match.start(1)]}{table}\n{match.string[match.end(1) :]}")


def upsert_row(name, header, new_row, key_column_count):
    """Insert or replace a row of table ``name``, grouped by its first ``key_column_count`` cells."""
    rows_by_key = {tuple(row[:key_column_count]): row for row in [*_read_rows(name), new_row]}
    key_columns = list(zip(*rows_by_key, strict=True))
    keys = sorted(rows_by_key, key=lambda key: list(map(tuple.index, key_columns, key)))
    _write_table(RESULTS_PAGE, name, header, [rows_by_key[key] for key in keys])


def read_peer_ratios():
    """Return the stored ratios as ``{(job, peer): {corpus_name: text}}``."""
    ratios = defaultdict(dict)
    for job, peer, corpus_name, _, _, ratio, _ in _read_rows("speed"):
        if peer not in (CURL_BASELINE, IDLE_BASELINE):
            ratios[job, peer][corpus_name] = ratio
    return ratios


def write_summary():
    """Write the manual's table of ratios, with a column for each corpus."""
    peer_ratios = read_peer_ratios()
    corpus_names = list(dict.fromkeys(name for ratios in peer_ratios.values() for name in ratios))
    rows = [[*key, *(ratios.get(name, "") for name in corpus_names)] for key, ratios in peer_ratios.items()]
    _write_table(SUMMARY_PAGE, "summary", ["Job", "Peer", *corpus_names], rows)
