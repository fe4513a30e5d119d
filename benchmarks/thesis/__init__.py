"""Reproduce the thesis's experiments. A row has the section, the quantity, the thesis's result and ours."""

from benchmarks.server import start_service
from benchmarks.thesis import bigrams, curves, documents, smoothing


def reproduce_thesis(data_directory):
    yield ["Where", "What", "Thesis", "Eigenstream"]
    with start_service() as (service, _):
        for module in (documents, curves, bigrams, smoothing):
            yield from module.run_experiments(data_directory, service)


JOBS = {"thesis": reproduce_thesis}
