"""A model's distance from the exact SVD, and its dead letters: the batches that it could not learn."""

from collections.abc import AsyncIterable
from contextlib import aclosing, suppress
from typing import Annotated, cast

from fastapi import Depends, Query
from fastapi.routing import APIRoute
from fastapi.sse import EventSourceResponse, ServerSentEvent

from eigenstream.app.catalog import convergence, dead_letters, progress
from eigenstream.app.catalog.report_feed import stream_reports
from eigenstream.app.routes.api_route import create_router
from eigenstream.app.routes.dependencies import MODEL_PATH, CatalogDependency, ModelNameParameter
from eigenstream.errors import EigenstreamError
from eigenstream.schemas.queries import ConvergenceQuery
from eigenstream.schemas.reports import Convergence, SetAsideBatches

router = create_router("convergence", MODEL_PATH)
# FastAPI's own handler frames the events, and sends keep-alive comments.
events_router = create_router("convergence", MODEL_PATH, APIRoute)


@router.get("/convergence", name="convergence")
async def get_convergence(
    name: ModelNameParameter, query: Annotated[ConvergenceQuery, Query()], catalog: CatalogDependency
) -> Convergence:
    return await convergence.wait_until_settled(catalog, name, query.wait)


def _validate_report_available(name: ModelNameParameter, catalog: CatalogDependency) -> None:
    """Raise any error before the event stream starts, while the status code can still report it."""
    progress.build_report(catalog, name)


@events_router.get(
    "/convergence/events",
    name="convergence_events",
    response_class=EventSourceResponse,
    dependencies=[Depends(_validate_report_available)],
)
async def stream_convergence(
    name: ModelNameParameter, catalog: CatalogDependency
) -> AsyncIterable[Convergence]:
    """Stream the report as server-sent events: now, and whenever it changes, until the model is deleted."""
    with suppress(EigenstreamError):
        async with aclosing(stream_reports(catalog, name)) as reports:
            async for report_json in reports:
                # The annotation gives the schema. The streams of a model share one serialization.
                yield cast("Convergence", ServerSentEvent(raw_data=report_json))


@router.post("/set-aside/resend", name="resend_set_aside")
def resend_dead_letters(name: ModelNameParameter, catalog: CatalogDependency) -> SetAsideBatches:
    """Append the batches that crashed the learner to the log again, after every other write."""
    return dead_letters.resend_dead_letters(catalog, name)


@router.delete("/set-aside", name="discard_set_aside")
def discard_dead_letters(name: ModelNameParameter, catalog: CatalogDependency) -> SetAsideBatches:
    """Discard the batches that crashed the learner."""
    return dead_letters.discard_dead_letters(catalog, name)
