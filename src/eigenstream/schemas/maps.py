"""A sample of documents with their coordinates on the leading components."""

from pydantic import Field

from eigenstream.schemas.fields import Limit, RequestModel, ResponseModel, VersionedResponse

EXCERPT_BYTES = 160


class MapQuery(RequestModel):
    limit: Limit = 1000
    dimensions: int = Field(3, ge=1, le=32)
    """The maximum number of leading components to return."""


class MapPoint(ResponseModel):
    id: str
    excerpt: str
    """The first 160 bytes of its text, or of its tokens or features as JSON."""
    coordinates: list[float]
    """Its cosine with each component, within the latent space. Zeros if it lies outside the basis."""


class DocumentMap(VersionedResponse):
    points: list[MapPoint]
    """In order of arrival."""
    documents: int
    """The number of searchable documents, from which the points are sampled."""
