"""Models and snapshots by name: reading them, changing them, and reporting their progress."""

from threading import Event

from eigenstream.app.catalog.deleter import ModelDeleter
from eigenstream.app.catalog.reader import CatalogReader
from eigenstream.app.catalog.version_cache import ModelVersion
from eigenstream.app.catalog.writer import CatalogWriter
from eigenstream.schemas.settings import ModelSettings
from eigenstream.storage.log.base import Log
from eigenstream.storage.manifest import Manifest
from eigenstream.storage.store import Store


class Catalog:
    """An API server's access to the models. It has no durable state, so servers can share a store and a log.

    ``store`` and ``log`` are for the modules of this package. The rest of the server calls those modules,
    or ``reader``, ``writer`` and ``deleter``.
    """

    def __init__(self, store: Store, log: Log, max_models: int) -> None:
        self.store, self.log, self.config = store, log, store.config
        self.reader = CatalogReader(store, log)
        self.deleter = ModelDeleter(store, log, self.reader)
        self.writer = CatalogWriter(store, log, self.reader, self.deleter, max_models)
        self.shutdown_event = Event()
        """Set when the API server begins to stop. Uploads, waits and background tasks then end."""

    def get_manifest(self, name: str) -> Manifest:
        return self.reader.get_manifest(name)

    def get_version(self, name: str) -> ModelVersion:
        return self.reader.get_version(name)

    def create_model(self, name: str, settings: ModelSettings) -> bool:
        return self.writer.create_model(name, settings)
