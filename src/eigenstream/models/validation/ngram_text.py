"""Validation of an n-gram model's untrusted abbreviations, spellings and sentence index."""

import numpy as np

from eigenstream.kernels.string_table import build_hash_table
from eigenstream.models.ngrams import NgramModel
from eigenstream.models.ngrams.spellings import TERM_ID
from eigenstream.models.validation.bases import validate_vocabulary
from eigenstream.models.validation.part_validator import PartValidator, require


def validate_text_parts(model: NgramModel) -> None:
    tokenizer, spellings = model.tokenizer, model.spellings.vocabulary
    require(
        not (tokenizer.by_character and tokenizer.has_written_rules), "field 'written_rules' needs unit word"
    )
    if tokenizer.has_written_rules:
        with PartValidator(tokenizer.stored_abbreviations, "abbreviations") as arrays:
            words = arrays.validate_strings("words", None)
            arrays.validate_equal("slots", build_hash_table(words)[0])
            arrays.validate_array("certain", (words.size,), np.bool_)
    validate_vocabulary(spellings, 0)
    require(
        (spellings.get_all_totals()[TERM_ID] < model.vocabulary.size).all(),
        "part 'spellings' refers to a term that the model lacks",
    )
    for index, layer in enumerate(model.sentence_index.layers if model.sentence_index else ()):
        with PartValidator(layer, f"sentences/{index}") as arrays:
            keys = arrays.validate_ascending("keys", np.int64, 2**63)
            arrays.validate_numbers("totals", (2, len(keys)), min_value=0)
            arrays.validate_numbers("clock", (1,), min_value=0, max_value=model.vocabulary.clock)
