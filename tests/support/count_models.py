"""Helpers that drive a pair or n-gram model as the worker does."""

from eigenstream.models import registry


def create_model(kind, **settings):
    model_class, parsed_settings = registry.parse_settings({"kind": kind, **settings})
    return model_class.create(parsed_settings)


def apply_without_step(model, records):
    """Apply ``records`` as the worker does before it takes a step. A string is a plain-text line."""
    encoder = model.encoder_class(model.settings)
    entries = [
        encoder.parse_line(record) if isinstance(record, str) else encoder.parse_fields(record)
        for record in records
    ]
    return model.apply_batches([encoder.encode_batch(entries)])
