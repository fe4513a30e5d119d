"""Immutable objects under keys, in a directory or on S3."""
