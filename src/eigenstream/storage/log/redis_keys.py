"""The names of the Redis keys.

A model's keys carry its name as a hash tag, so that one script can access all of them in a cluster.
The suffixes of a stream's keys are:

    state        a hash of the head, the backlog's bytes and the urgency deadline
    entries      a Redis stream, in which an entry's id is its end offset
    sizes        a sorted set of the entries' sizes
    held         a hash of the dead letters
    receipt:KEY  a hash of the idempotency record of KEY
"""

from eigenstream.storage.log.base import Stream

KEY_PREFIX = "eigenstream:1"
"""The number is the format of the keys under the prefix."""
NOTIFICATION_CHANNEL = f"{KEY_PREFIX}:wakes"
WORKERS_KEY = f"{KEY_PREFIX}:workers"
BACKLOG_SUFFIXES = ("state", "entries", "sizes")


def format_stream_key(stream: Stream, suffix: str) -> str:
    return f"{KEY_PREFIX}:{{{stream.name}}}:{stream.epoch}:{suffix}"


def format_stream_keys(stream: Stream, *suffixes: str) -> list[str]:
    return [format_stream_key(stream, suffix) for suffix in suffixes]


def format_lease_key(model_name: str) -> str:
    return f"{KEY_PREFIX}:{{{model_name}}}:lease"
