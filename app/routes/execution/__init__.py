"""Run queries so that a costly one delays no other: scheduling, and the encoding of responses."""
