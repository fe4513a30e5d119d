"""Validate the analyzer of a documents model."""

import re

import Stemmer

from eigenstream.models.documents.analyzer import Analyzer
from eigenstream.models.validation.part_validator import PartValidator, require


def _validate_language(name: str, language: object) -> None:
    require(
        language is None or language in Stemmer.algorithms(),
        f"{name} is {language!r:.100}, expected null or the language of an installed stemmer",
    )


def validate_analyzer(analyzer: Analyzer) -> None:
    version, detection = analyzer.version, analyzer.detection
    require(
        version is None or (isinstance(version, str) and re.fullmatch(r"[\w.+]{1,64}", version)),
        f"analyzer.version is {version!r:.100}, expected null or 1 to 64 letters, digits, '_', '.' or '+'",
    )
    _validate_language("analyzer.language", analyzer.language)
    require(
        analyzer.stores_text or analyzer.language == analyzer.language_setting,
        f"analyzer.language is {analyzer.language!r}, expected the setting, since store is false",
    )
    if detection:
        _validate_language("analyzer.detection.language", detection.language)
        require(
            type(detection.unsampled_bytes) is int and abs(detection.unsampled_bytes) < 1 << 62,
            f"analyzer.detection.unsampled_bytes is {detection.unsampled_bytes!r:.100}, expected an integer",
        )
    if analyzer.language and version:
        with PartValidator(analyzer.stop_words_part, "stop_words") as validator:
            validator.validate_strings("words", None)
    else:
        require(
            analyzer.stop_words_part is None,
            "part 'stop_words' is unexpected without a language and an analyzer version",
        )
    require(
        analyzer.verbatim_stop_words <= analyzer.extractor.stop_words,
        "analyzer.verbatim_stop_words has a word that is not in the stop list",
    )
