"""Build a convergence report from the model's basis, the log's status and the worker's state."""

from eigenstream.app.catalog import Catalog, dead_letters, names
from eigenstream.schemas.reports import Convergence


def build_report(catalog: Catalog, name: str) -> Convergence:
    # The head is read first, so a version that has reached it includes every write before this call.
    status = None
    if not names.is_snapshot(name):
        status = catalog.log.wal.get_status(catalog.get_manifest(names.get_model_name(name)).stream)
    manifest, model, _ = catalog.get_version(name)
    backlog = max(status.head - manifest.offset, 0) if status else 0
    batches = dead_letters.list_dead_letters(catalog, manifest) if status else []
    report = Convergence(
        **vars(model.get_progress()), backlog=backlog, set_aside=batches, version=manifest.version
    )
    if manifest.failure:
        report.state, report.cause = "failed", manifest.failure
    elif backlog:
        report.state, report.cause = "learning", None
    elif manifest.refinement_failure and not manifest.settled:
        report.state, report.cause = "failed", manifest.refinement_failure
    elif manifest.refining and not manifest.settled:
        report.state = "refining"
    return report
