"""Benchmarks against peers. ``make bench DATA=directory`` runs them; docs/benchmarks.md has the method."""
