"""Workers that run as threads of the test process, so that their state can be inspected."""

import threading
from contextlib import ExitStack, closing

import pytest

from eigenstream.config import RuntimeConfig
from eigenstream.schemas.settings import DocumentSettings
from eigenstream.settings import ServiceSettings
from eigenstream.storage import bundle
from eigenstream.storage.backends import open_storage
from eigenstream.storage.manifest import Manifest
from eigenstream.workers.publisher import Publisher
from eigenstream.workers.worker import Worker


class Deployment(ExitStack):
    """One data directory with the embedded log, and no API server."""

    def __init__(self, data_dir):
        super().__init__()
        self.data_dir = data_dir
        self.store, self.log = self._open_storage()

    def _open_storage(self, **config):
        settings = ServiceSettings(data_dir=self.data_dir)
        store, log = open_storage(settings, RuntimeConfig(time_slice_s=0.2, **config))
        return store, self.enter_context(closing(log))

    def start_worker(self, *arguments, **config):
        """Start a worker that runs until ``close``. ``config`` overrides fields of ``RuntimeConfig``."""
        worker, stop_event = Worker(*self._open_storage(**config), *arguments), threading.Event()
        thread = threading.Thread(target=worker.run, args=(stop_event,))
        thread.start()
        self.callback(thread.join)
        self.callback(stop_event.set)
        return worker

    def create_model(self, name, settings):
        manifest = Manifest(name=name, version=1, settings=settings.model_dump())
        self.log.wal.create_stream(manifest.stream, 0)
        self.store.get_version_store(name).commit_version(manifest)
        return manifest.stream

    def claim_model(self, stream, **options):
        return Publisher.claim_model(self.store.get_version_store(stream.name), self.log, **options)

    def create_trained_model(self, name, records):
        """Create a settled documents model that contains ``records``, and return its stream."""
        stream = self.create_model(name, DocumentSettings(rank=2))
        with closing(self.claim_model(stream)) as publisher:
            publisher.publish_model(publisher.get_model().learn(records).settled())
            # Otherwise corruption would cause a fallback to the previous version, which is empty.
            publisher.commit_version()
        return stream

    def delete_model(self, stream):
        """Commit the tombstone, and leave the files."""
        self.commit_version(stream, deleted=True, settings={}, scalar_state={}, parts={}, corruption=None)

    def commit_version(self, stream, **changes):
        manifest = self.get_manifest(stream).create_successor(**changes)
        self.store.get_version_store(stream.name).commit_version(manifest)

    def append_batch(self, stream, batch):
        self.log.wal.append_entry(stream, bundle.pack_arrays(batch), 1, 0)

    def get_manifest(self, stream):
        return self.store.get_version_store(stream.name).get_latest_manifest()

    def get_parts_directory(self, stream):
        return self.data_dir / "models" / stream.name / "parts"

    def list_unused_parts(self, stream):
        files = {path.name for path in self.get_parts_directory(stream).iterdir()}
        return files - set(self.get_manifest(stream).parts.values())


@pytest.fixture
def deployment(tmp_path):
    with Deployment(tmp_path) as deployment:
        yield deployment
