"""Long-running fault tests: ``python -m tests.faults --help``. Each exits with 1 if it finds a fault."""

import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import typer

from harness.processes import RedisServer
from tests.faults.kills import fail_over_at_random, kill_at_random
from tests.faults.soak import find_growing_metrics, run_soak_test
from tests.faults.writers import EVERY_KIND
from tests.support.forks import ForkedService
from tests.support.replication import ReplicatedRedis

commands = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@contextmanager
def _create_deployment(use_redis, server_class=RedisServer):
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        redis = stack.enter_context(closing(server_class(directory / "redis"))) if use_redis else None
        yield stack.enter_context(closing(ForkedService(directory / "data", redis and redis.url))), redis


@commands.command("kills")
def run_kills(count: int = 200, redis: bool = False, seed: int = 0):
    """Kill processes at random under retrying writers, and count lost and duplicated records."""
    with _create_deployment(redis) as (service, server):
        writers, kill_counts = kill_at_random(service, server, count, seed)
        print("kills:", ", ".join(f"{role} {kill_count}" for role, kill_count in sorted(kill_counts.items())))
        _report_and_exit(writers)


@commands.command("failovers")
def run_failovers(count: int = 100, seed: int = 0):
    """Promote a Redis replica at random under retrying writers, and count lost and duplicated records."""
    with _create_deployment(True, ReplicatedRedis) as (service, servers):
        _report_and_exit(fail_over_at_random(service, servers, count, seed))


def _report_and_exit(writers):
    discrepancies = [writer.count_discrepancies() for writer in writers]
    for variant, writer, (lost, excess) in zip(EVERY_KIND, writers, discrepancies, strict=True):
        print(
            f"{variant}: {writer.record_count} records in {writer.batch_count} batches, "
            f"{writer.retry_count} retries; {lost} batches lost, {excess:g} records in excess"
        )
    raise typer.Exit(any(map(any, discrepancies)))


@commands.command("soak")
def run_soak(seconds: float = 600, redis: bool = False, seed: int = 0):
    """Write, delete and query at a low rate, and print memory, open files and disk by quarter."""
    with _create_deployment(redis) as (service, server):
        round_count, medians = run_soak_test(service, server, seconds, seed)
    print(f"{round_count} rounds")
    for name, values in medians.items():
        print(f"{name:22}", *(f"{value:8.1f}" for value in values))
    print("growing:", ", ".join(find_growing_metrics(medians)) or "nothing")
    raise typer.Exit(bool(find_growing_metrics(medians)))


commands()
