"""The commands that query a model."""

import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from eigenstream.cli import output
from eigenstream.cli.client_command import (
    CommandContext,
    CommandResult,
    LimitOption,
    ModelOrSnapshotArgument,
    client_command,
    parse_filter_option,
)
from eigenstream.cli.signatures import inherit_options

if TYPE_CHECKING:
    from eigenstream.client import RemoteModel
    from eigenstream.client.queries import QueryInput
    from eigenstream.schemas.predictions import Candidate
    from eigenstream.schemas.queries import FilteredResponse, Hit

commands = typer.Typer()

MethodOption = Annotated[
    Literal["low_rank", "low_rank_deep", "kneser_ney"], typer.Option(help="The smoothing method.")
]
TokenizedOption = Annotated[
    bool, typer.Option("--tokenized", help="Split at whitespace, with no case folding.")
]
FilterOption = Annotated[
    str | None, typer.Option(help='Only documents whose metadata matches JSON like {"team": "net"}.')
]
END_TOKEN = "(end)"
_MAX_EXPLAINED_TERMS = 4
_SNIPPET_LENGTH = 100
_ID_PAGE_SIZE = 10_000


def warn_about_unknown_terms(terms: list[str]) -> None:
    if terms:
        output.print_warning(f"Not known to the model: {', '.join(terms)}")


def warn_about_unknown_fields(response: "FilteredResponse") -> None:
    for name in response.unknown_fields:
        nearest_name = response.nearest_fields.get(name)
        suggestion = f"; did you mean {nearest_name!r}?" if nearest_name else "."
        output.print_warning(f"No document has the field {name!r}{suggestion}")


def _format_hit(hit: "Hit") -> list[str]:
    cells = [f"{hit.score:.3f}", f"{hit.similarity:.3f}", hit.id]
    if hit.explanation:
        cells.append(", ".join(entry.term for entry in hit.explanation.terms[:_MAX_EXPLAINED_TERMS]))
    return [*cells, output.format_excerpt(hit.snippet or "")]


def _run_search(
    model: "RemoteModel",
    query: "QueryInput",
    *,
    limit: LimitOption = 10,
    filter: FilterOption = None,
    latent_weight: Annotated[
        float | None, typer.Option(help="1 ranks by meaning alone, and 0 by BM25 alone.")
    ] = None,
    min_score: Annotated[float | None, typer.Option(help="Omit hits with a lower score.")] = None,
    min_similarity: Annotated[
        float | None, typer.Option(help="Omit hits with a lower similarity, which is from 0 to 1.")
    ] = None,
    rank_by: Annotated[
        Literal["relevance", "similarity"] | None,
        typer.Option(help="By default relevance for words, and similarity for a document."),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show the terms that contribute most to each score.")
    ] = False,
    correct_spelling: Annotated[
        bool, typer.Option(help="Search an unknown word as a near, known one.")
    ] = True,
) -> CommandResult:
    result = model.search(
        query,
        limit=limit,
        filter=parse_filter_option(filter),
        latent_weight=latent_weight,
        min_score=min_score,
        min_similarity=min_similarity,
        rank_by=rank_by,
        snippet_length=_SNIPPET_LENGTH,
        explain=explain,
        correct_spelling=correct_spelling,
    )
    warn_about_unknown_fields(result)
    for word, correction in result.corrections.items():
        output.print_warning(f"Searched for {correction!r} instead of {word!r}.")
    warn_about_unknown_terms(result.unknown_terms)
    if result.hits:
        headings = [">score", ">similarity", "id", *(["terms"] if explain else []), "text"]
        return CommandResult(result, output.format_table(headings, map(_format_hit, result.hits)))
    if backlog := model.convergence().backlog:
        output.print_warning(
            f"{output.format_count(backlog, 'record')} not learned yet; try again in a moment."
        )
    return CommandResult(result, ["Nothing matches."])


@commands.command("search", rich_help_panel="Query")
@client_command
@inherit_options(_run_search)
def search_documents(
    context: CommandContext,
    model: ModelOrSnapshotArgument,
    query: Annotated[list[str], typer.Argument(metavar="WORDS...")],
    **options: Any,
) -> CommandResult:
    """Find the documents most similar to a text."""
    return _run_search(context.client.model(model), " ".join(query), **options)


@commands.command("similar", rich_help_panel="Query")
@client_command
@inherit_options(_run_search)
def find_similar_documents(
    context: CommandContext,
    model: ModelOrSnapshotArgument,
    id: Annotated[str, typer.Argument(help="A document's id.")],
    **options: Any,
) -> CommandResult:
    """Find the documents most similar to a stored one."""
    return _run_search(context.client.model(model), {"id": id}, **options)


@commands.command("list", rich_help_panel="Query")
@client_command
def list_documents(
    context: CommandContext,
    model: ModelOrSnapshotArgument,
    limit: LimitOption = 100,
    filter: FilterOption = None,
    cursor: Annotated[str | None, typer.Option(help="Continue an earlier list.")] = None,
    ids: Annotated[bool, typer.Option("--ids", help="Print only the ids, of all pages.")] = False,
) -> CommandResult:
    """List the stored documents, in the order in which they were last written."""
    remote_model, condition = context.client.model(model), parse_filter_option(filter)
    page = remote_model.list_documents(cursor, limit=limit, filter=condition)
    warn_about_unknown_fields(page)
    if ids:
        documents = remote_model.iter_documents(
            cursor, limit=_ID_PAGE_SIZE, filter=condition, max_text_length=0
        )
        all_ids = [document.id for document in documents]
        return CommandResult(all_ids, all_ids)
    if not page.documents:
        return CommandResult(page, ["No documents."])
    rows = ([document.id, output.format_excerpt(document.text or "")] for document in page.documents)
    lines = output.format_table(["id", "text"], rows)
    if page.next_cursor:
        total = output.format_count(page.total, "document")
        lines.append(f"{len(page.documents):,} of {total}; continue with --cursor {page.next_cursor}")
    return CommandResult(page, lines)


@commands.command("show", rich_help_panel="Query")
@client_command
def show_document(context: CommandContext, model: ModelOrSnapshotArgument, id: str) -> CommandResult:
    """Print a stored document."""
    document = context.client.model(model).document(id)
    lines = [
        f"{name}: {json.dumps(value, ensure_ascii=False)}"
        for name, value in document.metadata.items()
        if (name, value) != ("path", document.id)
    ]
    if lines:
        lines.append("")
    body = document.text
    if body is None:
        body = json.dumps(document.tokens or document.features, ensure_ascii=False)
    return CommandResult(document, lines + body.expandtabs().splitlines())


@commands.command("neighbors", rich_help_panel="Query")
@client_command
def find_neighbors(
    context: CommandContext,
    model: ModelOrSnapshotArgument,
    term: str,
    limit: LimitOption = 10,
    side: Annotated[Literal["left", "right"] | None, typer.Option(help="For pairs and ngrams.")] = None,
    singular_value_exponent: Annotated[
        float | None, typer.Option(help="For pairs and ngrams: scale components by this power; 1 gives UΣ.")
    ] = None,
) -> CommandResult:
    """Find the terms or items whose usage is most similar to a term's."""
    result = context.client.model(model).neighbors(
        term, limit=limit, side=side, singular_value_exponent=singular_value_exponent
    )
    rows = ([f"{neighbor.score:.3f}", neighbor.text] for neighbor in result.neighbors)
    return CommandResult(result, output.format_table([">cosine", "term"], rows))


def _format_loading(loading: dict[str, Any]) -> str:
    term = loading["text"] or END_TOKEN
    return f"−{term}" if loading["weight"] < 0 else term


def _format_component(component: dict[str, Any]) -> list[str]:
    sides = (
        " ".join(map(_format_loading, component[side]))
        for side in ("terms", "left", "right")
        if side in component
    )
    return [f"{component['singular_value']:.4g}", "  →  ".join(sides)]


@commands.command("components", rich_help_panel="Query")
@client_command
def list_components(
    context: CommandContext,
    model: ModelOrSnapshotArgument,
    limit: LimitOption = 10,
    terms: Annotated[int, typer.Option(help="The number of terms per component.")] = 8,
) -> CommandResult:
    """List the leading singular values, each with its highest-weighted terms."""
    result = context.client.model(model).components(limit=limit, terms=terms)
    rows = map(_format_component, result.model_dump()["components"])
    return CommandResult(result, output.format_table([">value", "terms"], rows))


def _format_candidate(candidate: "Candidate") -> list[str]:
    lift_cells = [] if candidate.lift is None else [f"{candidate.lift:.2f}"]
    return [f"{candidate.probability:.4f}", *lift_cells, candidate.text or END_TOKEN]


@commands.command("next", rich_help_panel="Query")
@client_command
def predict_next_tokens(
    context: CommandContext,
    model: ModelOrSnapshotArgument,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[CONTEXT]...", help="Words so far, or a basket's items.")
    ] = None,
    prefix: Annotated[str, typer.Option(help="Only tokens with this prefix.")] = "",
    typed: Annotated[
        bool, typer.Option("--typed", help="Complete the last word of CONTEXT, as typed.")
    ] = False,
    history: Annotated[str | None, typer.Option(help="The document's earlier text, to adapt to.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(help="Omit this token. Repeatable.")] = None,
    exclude_context: Annotated[
        bool, typer.Option("--exclude-context", help="Omit the items in CONTEXT.")
    ] = False,
    rank_by: Annotated[
        Literal["probability", "lift"],
        typer.Option(help="Lift discounts tokens that are frequent everywhere."),
    ] = "probability",
    limit: LimitOption = 10,
    method: MethodOption = "low_rank",
    tokenized: TokenizedOption = False,
) -> CommandResult:
    """List the most probable next words or right symbols."""
    from eigenstream.schemas.kinds import KIND_SPECS
    from eigenstream.schemas.records import Pair

    remote_model = context.client.model(model)
    context_tokens = words or []
    query: QueryInput
    if KIND_SPECS[remote_model.describe().kind].record_class is Pair:
        query = context_tokens
    else:
        query = " ".join(context_tokens).split() if tokenized else " ".join(context_tokens)
    excluded_tokens = (exclude or []) + (context_tokens if exclude_context else [])
    result = remote_model.next(
        () if typed else query,
        prefix=prefix,
        typed=" ".join(context_tokens) if typed else None,
        history=history.split() if tokenized and history else history,
        exclude=excluded_tokens,
        rank_by=rank_by,
        limit=limit,
        method=method,
    )
    warn_about_unknown_terms(result.unknown_terms)
    rows = map(_format_candidate, result.candidates)
    headings = [">probability", ">lift", "token"] if rank_by == "lift" else [">probability", "token"]
    return CommandResult(result, output.format_table(headings, rows))
