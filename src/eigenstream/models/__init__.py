"""Immutable models, which use no clock, disk, network or environment."""
