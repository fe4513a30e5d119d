"""Routes validate, call one function and return a typed response.

A route's ``name`` is its operation id and the source of its summary, so it is part of the released API.
"""

from eigenstream.app.routes import (
    convergence,
    dashboard,
    edits,
    embeddings,
    exports,
    health,
    imports,
    maps,
    models,
    predictions,
    queries,
    snapshots,
    symbols,
    writes,
)

# A request is matched against the routes in this order, so the most frequent come first.
ROUTERS = (
    writes.router,
    queries.router,
    predictions.router,
    edits.router,
    convergence.router,
    convergence.events_router,
    exports.router,
    models.router,
    health.probe_router,
    health.metrics_router,
    snapshots.router,
    imports.router,
    embeddings.router,
    maps.router,
    symbols.router,
    dashboard.router,
)
