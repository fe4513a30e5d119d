"""Time term counting in process, against the tokeniser of format 1, which has only plain words."""

import time

from eigenstream.kernels.string_table import StringArray
from eigenstream.models.documents import DocumentModel
from eigenstream.models.documents.legacy_terms import LegacyTermExtractor
from eigenstream.schemas.settings import DocumentSettings

_REPEAT_COUNT = 5


def _measure_throughput(extractor, texts):
    """Return the megabytes of ``texts`` that ``extractor`` counts in a CPU second, at best."""
    durations_s = []
    for _ in range(_REPEAT_COUNT):
        started_at = time.process_time()
        extractor.count_terms(texts)
        durations_s.append(time.process_time() - started_at)
    return len(texts.data) / 1e6 / min(durations_s)


def measure_tokeniser(corpus):
    """Count as much of ``corpus`` as a worker takes in one batch."""
    yield ["Corpus", "Language", "MB a CPU second", "Tokeniser 1", "Ratio"]
    texts = StringArray.from_texts(corpus.texts)
    texts = texts.slice_strings(slice(0, int(texts.offsets[:-1].searchsorted(DocumentModel.max_batch_bytes))))
    for language in (None, "english"):
        extractor = DocumentModel.create(DocumentSettings(language=language)).corpus.analyzer.extractor
        current = _measure_throughput(extractor, texts)
        legacy = _measure_throughput(LegacyTermExtractor(language, extractor.stop_words), texts)
        yield [corpus.name, language or "none", f"{current:.0f}", f"{legacy:.0f}", f"{current / legacy:.2f}"]


JOBS = {"tokeniser": measure_tokeniser}
