"""Run benchmark jobs, print their tables, and optionally store them in results.md."""

from pathlib import Path
from typing import Annotated

import typer

from benchmarks import (
    autocomplete,
    chart,
    erasure,
    estimators,
    ingest,
    interfaces,
    isolation,
    language,
    latency,
    limits,
    lsa,
    pair_stream,
    perplexity,
    recommendation,
    results,
    retrieval,
    scaling,
    search,
    search_engines,
    single_writes,
    size,
    stream,
    tokeniser,
    trends,
)
from benchmarks.corpus import CORPORA, load_corpora
from benchmarks.thesis import JOBS as THESIS_JOBS

# A comparison job yields ``Comparison`` objects. Any other job yields a header, then rows.
COMPARISON_JOBS = (
    lsa.JOBS
    | size.JOBS
    | estimators.JOBS
    | search.JOBS
    | search_engines.create_jobs()
    | language.JOBS
    | ingest.JOBS
    | latency.COMPARISON_JOBS
    | single_writes.JOBS
)
PER_CORPUS_JOBS = tokeniser.JOBS | interfaces.JOBS | latency.JOBS | stream.JOBS
LARGEST_CORPUS_JOBS = isolation.JOBS | scaling.JOBS | erasure.JOBS
QUALITY_JOBS = (
    perplexity.JOBS
    | autocomplete.JOBS
    | trends.JOBS
    | pair_stream.JOBS
    | retrieval.JOBS
    | recommendation.JOBS
    | THESIS_JOBS
    | limits.JOBS
)
JOB_NAMES = [*COMPARISON_JOBS, *PER_CORPUS_JOBS, *LARGEST_CORPUS_JOBS, *QUALITY_JOBS]
_KEY_COLUMN_COUNTS = {
    "speed": 3,
    "interfaces": 2,
    "throughput": 2,
    "scaling": 2,
    "tokeniser": 2,
    "stream-peers": 2,
}
"""How many leading columns identify a row of each table, if more than one."""


def _report_table(name, rows, write):
    header = next(rows)
    print(results.format_row(header))
    for row in rows:
        print(results.format_row(row), flush=True)
        if write:
            results.upsert_row(name, header, row, _KEY_COLUMN_COUNTS.get(name, 1))


def _run_comparisons(jobs, corpus):
    yield results.COMPARISON_HEADER
    for run_job in jobs:
        for comparison in run_job(corpus):
            yield comparison.to_row(corpus.name)


def main(
    data: Annotated[Path, typer.Argument(exists=True, help="The data directory, or one .jsonl.gz file.")],
    job: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(JOB_NAMES)}.")] = None,
    corpus: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(CORPORA)}.")] = None,
    write: Annotated[bool, typer.Option(help="Store the timings, and update the summary and chart.")] = False,
    scale: Annotated[int, typer.Option(min=1, help="Multiplies the corpus for tantivy and hnswlib.")] = 1,
    cache: Annotated[Path | None, typer.Option(help="Retains the indexes of those two jobs.")] = None,
):
    def select_jobs(jobs):
        return {name: run_job for name, run_job in jobs.items() if not job or name in job}

    last_corpus = None
    needs_corpus = select_jobs(COMPARISON_JOBS | PER_CORPUS_JOBS | LARGEST_CORPUS_JOBS)
    for last_corpus in load_corpora(data, corpus) if needs_corpus else ():
        if comparison_jobs := select_jobs(COMPARISON_JOBS | search_engines.create_jobs(scale, cache)):
            _report_table("speed", _run_comparisons(comparison_jobs.values(), last_corpus), write)
        for name, run_job in select_jobs(PER_CORPUS_JOBS).items():
            _report_table(name, run_job(last_corpus), write)
    for name, run_job in select_jobs(LARGEST_CORPUS_JOBS).items():
        _report_table(name, run_job(last_corpus), write)
    for name, run_job in select_jobs(QUALITY_JOBS).items() if data.is_dir() else ():
        _report_table(name, run_job(data), write=False)
    if write:
        results.write_summary()
        chart.draw_chart()


typer.run(main)
