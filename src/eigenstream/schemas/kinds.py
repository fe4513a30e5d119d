"""The kinds of model, as far as a client needs to know them. ``models.registry`` has their code."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Union

from pydantic import BaseModel, BeforeValidator

from eigenstream.schemas.documents import Document
from eigenstream.schemas.records import Pair, Sentences
from eigenstream.schemas.settings import DocumentSettings, ModelSettings, NgramSettings, PairSettings


class KindSpec(NamedTuple):
    settings_class: type[ModelSettings]
    record_class: type[BaseModel]
    route: str
    """The last segment of the path that takes its records."""
    line_description: str
    """What one line of a ``text/plain`` body contains."""


KIND_SPECS = {
    "documents": KindSpec(DocumentSettings, Document, "documents", "a document's text"),
    "pairs": KindSpec(PairSettings, Pair, "pairs", "left, a tab and right, then perhaps a tab and a count"),
    "ngrams": KindSpec(NgramSettings, Sentences, "sentences", "a text of one or more sentences"),
}
DEFAULT_KIND = "documents"

if TYPE_CHECKING:
    KindName = str
    AnySettings = ModelSettings
else:
    KindName = Literal[*KIND_SPECS]
    AnySettings = Union[*(spec.settings_class for spec in KIND_SPECS.values())]


class _KindField(BaseModel):
    kind: KindName = DEFAULT_KIND


def _parse_settings(body: Any) -> ModelSettings:
    """Validate ``body`` against its own kind alone, so that an error names no field of another kind."""
    if not isinstance(body, dict):
        return KIND_SPECS[DEFAULT_KIND].settings_class.model_validate(body)
    if isinstance(body.get("settings"), dict):
        body = {field: value for field, value in body.items() if field != "settings"} | body["settings"]
    return KIND_SPECS[_KindField.model_validate(body).kind].settings_class.model_validate(body)


NewModel = Annotated[AnySettings, BeforeValidator(_parse_settings)]
"""Settings beside ``kind``, or under ``settings`` as in a description."""
