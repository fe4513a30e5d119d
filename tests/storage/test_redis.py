"""Behaviour specific to Redis: its settings, its outages and its clusters."""

import uuid
from contextlib import closing, suppress

import pytest
import redis

from eigenstream.errors import FailoverError, StartupError, UnavailableError
from eigenstream.settings import ServiceSettings
from eigenstream.storage.log.base import IdempotencyUpdate, Stream
from eigenstream.storage.log.redis_client import RedisConnector, RedisSession
from eigenstream.storage.log.redis_log import RedisLog
from eigenstream.storage.log.redis_wal import RedisWriteAheadLog
from harness.processes import find_free_port, wait_until


def open_log(url, **settings):
    return RedisLog(ServiceSettings(redis=url, **settings))


def test_outage_raises_unavailable_and_loses_no_acknowledged_entry(private_redis):
    with closing(open_log(private_redis.url)) as log:
        log.wal.create_stream(stream := Stream("model", "epoch"), 0)
        log.wal.append_entry(stream, b"a", 1, 0)
        private_redis.close()
        with pytest.raises(UnavailableError):
            log.wal.append_entry(stream, b"b", 1, 0)
        private_redis.start()
        assert log.wal.append_entry(stream, b"c", 1, 0) == 2


def test_redis_at_maxmemory_can_be_drained(private_redis):
    with closing(open_log(private_redis.url)) as log:
        log.wal.create_stream(stream := Stream("model", "epoch"), 0)
        log.wal.append_entry(stream, b"a", 1, 0)
        private_redis.execute_command("CONFIG", "SET", "maxmemory", 1)
        with pytest.raises(UnavailableError, match="maxmemory"):
            log.wal.append_entry(stream, b"b", 1, 0)
        assert log.coordinator.acquire_lease("model", "worker", 1)
        assert log.coordinator.report_load("worker", 1, 1) == []
        log.coordinator.notify_workers(stream, urgent_for_s=1)
        log.dead_letters.add_dead_letter(stream, 1)
        assert log.wal.get_status(stream).head == len(log.wal.read_entries(stream, 0, 100)) == 1
        log.wal.trim_entries(stream, 1)
        assert log.wal.get_status(stream).backlog_bytes == 0


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("--appendonly no", "set appendonly yes"),
        ("--appendfsync everysec", "set appendfsync always"),
        ("--no-appendfsync-on-rewrite yes", "set no-appendfsync-on-rewrite no"),
        ("--maxmemory-policy volatile-lru", "set maxmemory-policy noeviction"),
        ("--rename-command CONFIG hidden", "allow CONFIG GET"),
    ],
)
def test_lossy_redis_is_rejected_unless_accepted(private_redis, options, remedy):
    private_redis.close()
    private_redis.start(*options.split())
    with pytest.raises(StartupError, match=f"{remedy}, or .* --accept-lossy-redis"):
        open_log(private_redis.url)
    with closing(open_log(private_redis.url, accept_lossy_redis=True)) as log:
        log.ping()


def test_redis_is_validated_after_every_restart(private_redis):
    private_redis.close()
    with closing(open_log(private_redis.url)) as log:
        for _ in range(2):
            private_redis.start("--appendfsync", "no")
            with pytest.raises(UnavailableError, match="set appendfsync always"):
                log.wal.create_stream(Stream("model", "epoch"), 0)
            private_redis.execute_command("CONFIG", "SET", "appendfsync", "always")
            log.ping()
            private_redis.close()


def test_every_cluster_primary_is_validated(redis_cluster):
    for node in redis_cluster.nodes:
        node.execute_command("CONFIG", "SET", "appendfsync", "everysec")
        try:
            with pytest.raises(StartupError, match=f":{node.port} can lose"):
                open_log(redis_cluster.url)
        finally:
            node.execute_command("CONFIG", "SET", "appendfsync", "always")


@pytest.mark.parametrize("server", ["private_redis", "redis_cluster"])
def test_append_is_not_repeated_after_a_lost_response(request, monkeypatch, server):
    parse_response, lost_responses = redis.Redis.parse_response, []

    def lose_first_response(*arguments, **options):
        response = parse_response(*arguments, **options)
        if not lost_responses:
            lost_responses.append(response)
            raise redis.ConnectionError("reset")
        return response

    with closing(open_log(request.getfixturevalue(server).url)) as log:
        log.wal.create_stream(stream := Stream(uuid.uuid4().hex, "epoch"), 0)
        monkeypatch.setattr(redis.Redis, "parse_response", lose_first_response)
        with pytest.raises(UnavailableError):
            log.wal.append_entry(stream, b"a", 1, 0)
        assert (lost_responses, log.wal.get_status(stream).head) == ([[1, 0]], 1)


def test_stream_is_consistent_during_slot_migration(redis_cluster):
    heads = []

    def append_and_check():
        with suppress(UnavailableError):
            heads.append(
                log.wal.append_entry(stream, b"a", 1, 0, IdempotencyUpdate(str(len(heads)), None, "value"))
            )
        assert log.wal.get_status(stream).head == len(log.wal.read_entries(stream, 0, 100)) == len(heads)

    with closing(open_log(redis_cluster.url)) as log:
        log.wal.create_stream(stream := Stream(uuid.uuid4().hex, "epoch"), 0)
        append_and_check()
        redis_cluster.move_slot(stream.name, append_and_check)
        assert heads == [1, 2]
        assert log.wal.get_idempotency_record(stream, "0").offset == 1


def create_user(server, permissions):
    """Return a URL that logs in with ``permissions``."""
    server.execute_command("ACL", "SETUSER", "limited", "reset", "on", ">password", *permissions.split())
    return server.url.replace("//", "//limited:password@")


@pytest.mark.parametrize(
    ("permissions", "cause"),
    [
        ("~eigenstream:* +@all -info", "allow INFO"),
        ("~eigenstream:* +@all -config", "allow CONFIG GET"),
        ("~eigenstream:* +@all -xadd", "may not run XADD"),
        ("~eigenstream:* +@all -eval", "'eval'"),
        ("~eigenstream:* +@all -ping", "may not run PING"),
        ("~eigenstream:* +@all -time", "may not run TIME"),
        ("~other:* +@all", "keys"),
    ],
)
def test_user_without_a_required_permission_is_rejected_with_the_cause(private_redis, permissions, cause):
    with pytest.raises(StartupError, match=cause):
        open_log(create_user(private_redis, permissions))


@pytest.mark.parametrize("fault", ["-xadd", "-zadd", "-hset", "-expire", "entries", "sizes", "receipt:key"])
def test_failed_append_changes_nothing(private_redis, fault):
    def dump_keys():
        return {
            key: private_redis.execute_command("DUMP", key)
            for key in private_redis.execute_command("KEYS", "*")
        }

    with closing(open_log(create_user(private_redis, "~eigenstream:* +@all"))) as log:
        log.wal.create_stream(stream := Stream("model", "epoch"), 0)
        if fault.startswith("-"):
            private_redis.execute_command("ACL", "SETUSER", "limited", fault)
        else:
            private_redis.execute_command("SET", f"eigenstream:1:{{model}}:epoch:{fault}", "of another type")
        original_keys = dump_keys()
        with pytest.raises(UnavailableError):
            log.wal.append_entry(stream, b"a", 1, 0, IdempotencyUpdate("key", None, "value"))
        assert dump_keys() == original_keys


@pytest.mark.parametrize(
    "command",
    [
        "CONFIG SET maxmemory 1",
        "CONFIG SET min-replicas-to-write 1",
        "ACL SETUSER default -xadd",
        "REPLICAOF 127.0.0.1 {port}",
    ],
)
def test_probe_fails_whenever_an_append_would(private_redis, command):
    with closing(open_log(private_redis.url)) as log:
        log.wal.create_stream(stream := Stream("model", "epoch"), 0)
        log.probe_writes()
        private_redis.execute_command(*command.format(port=find_free_port()).split())
        for operation in (log.probe_writes, lambda: log.wal.append_entry(stream, b"a", 1, 0)):
            with pytest.raises(UnavailableError):
                operation()


def test_offsets_of_another_server_history_are_not_used(private_redis):
    with closing(open_log(private_redis.url)) as log:
        stream = Stream("model", "epoch", log.wal.create_stream(Stream("model", "epoch"), 0))
        log.wal.append_entry(stream, b"a", 1, 0)
        private_redis.close()
        private_redis.start()
        for operation in (
            lambda: log.wal.append_entry(stream, b"b", 1, 0),
            lambda: log.wal.read_entries(stream, 0, 1),
            lambda: log.wal.trim_entries(stream, 1),
        ):
            with pytest.raises(FailoverError):
                operation()
        assert (
            log.wal.append_entry(
                stream._replace(replication_id=log.wal.resolve_replication_id(stream)), b"b", 1, 0
            )
            == 2
        )


@pytest.mark.parametrize("server_fixture", ["private_redis", "redis_cluster"])
def test_append_only_file_is_rewritten_only_when_a_purge_is_due(request, server_fixture):
    server = request.getfixturevalue(server_fixture)
    nodes = getattr(server, "nodes", [server])

    def count_rewrites():
        wait_until(lambda: not any(node.execute_command("INFO")["aof_rewrite_in_progress"] for node in nodes))
        return sum(node.execute_command("INFO")["aof_rewrites"] for node in nodes)

    with closing(open_log(server.url)) as log:
        for node in nodes:
            for key in node.execute_command("KEYS", "*:purge"):
                node.execute_command("DEL", key)
        log.wal.create_stream(stream := Stream(uuid.uuid4().hex, "epoch"), 0)
        initial_count = count_rewrites()
        for purge, delay_s, expected_count in [(False, 0, 0), (True, 60, 0), (False, 0, 1)]:
            log.wal.trim_entries(stream, log.wal.append_entry(stream, b"a", 1, 0), purge)
            log.purge_deleted(delay_s)
            assert count_rewrites() - initial_count == expected_count


@pytest.mark.parametrize("is_rewrite_running", [False, True])
def test_purge_without_delay_is_immediate_on_a_slow_server(private_redis, monkeypatch, is_rewrite_running):
    get_info, in_progress_flags = redis.Redis.info, []

    def report_slow_rewrites(client, *sections):
        return get_info(client, *sections) | {
            "aof_last_rewrite_time_sec": 60,
            "aof_rewrite_in_progress": in_progress_flags.pop() if in_progress_flags else 0,
        }

    with closing(open_log(private_redis.url)) as log:
        log.wal.create_stream(stream := Stream("model", "epoch"), 0)
        log.wal.trim_entries(stream, log.wal.append_entry(stream, b"a", 1, 0), purge=True)
        monkeypatch.setattr(redis.Redis, "info", report_slow_rewrites)
        log.purge_deleted(delay_s=1e-6)
        assert private_redis.execute_command("INFO")["aof_rewrites"] == 0
        in_progress_flags.append(int(is_rewrite_running))
        log.purge_deleted(delay_s=0)
        assert private_redis.execute_command("INFO")["aof_rewrites"] == 1


@pytest.mark.parametrize("redirection", ["ASK", "MOVED"])
@pytest.mark.parametrize("operation", ["trim", "purge", "barrier"])
def test_per_node_keys_survive_a_slot_migration(redis_cluster, monkeypatch, operation, redirection):
    """The slot of a node's own keys moves, but that of the stream does not."""

    def run_operation():
        if operation == "trim":
            log.wal.trim_entries(stream, log.wal.append_entry(stream, b"a", 1, 0), purge=True)
        elif operation == "purge":
            log.purge_deleted(delay_s=600)
        else:
            # The nodes have no replicas, so a barrier that was written ends in a timeout.
            with pytest.raises(redis.TimeoutError, match="no replica confirmed"):
                session.wait_for_replica(stream.name, "*", replica_count=1)

    monkeypatch.setattr(
        redis.client.Pipeline, "wait", lambda pipeline, *_: pipeline.execute_command("WAIT", 1, 1)
    )
    with (
        closing(open_log(redis_cluster.url)) as log,
        closing(RedisConnector(redis_cluster.url, accept_lossy=False)) as connector,
        connector.borrow_session() as session,
    ):
        log.wal.create_stream(stream := Stream("resharded", uuid.uuid4().hex), 0)
        log.wal.trim_entries(stream, log.wal.append_entry(stream, b"a", 1, 0), purge=True)
        primaries = []
        session.run_on_primary(stream.name, primaries.append)
        redis_cluster.move_slot(
            primaries[0].key_prefix, run_operation if redirection == "ASK" else lambda: None
        )
        run_operation()


def test_append_waits_for_replication_on_the_session_that_appended(private_redis, monkeypatch):
    """Another thread can reset the connector at any time, and a new session may reach another primary."""
    run_script, appending_sessions, waiting_sessions = RedisSession.run_script, [], []

    def run_script_and_reset(session, *arguments):
        result = run_script(session, *arguments)
        appending_sessions.append(session)
        connector.reset_session(session)
        return result

    with closing(RedisConnector(private_redis.url, accept_lossy=False)) as connector:
        wal = RedisWriteAheadLog(connector, max_backlog_bytes=1000)
        wal.create_stream(stream := Stream("model", "epoch"), 0)
        monkeypatch.setattr(RedisSession, "run_script", run_script_and_reset)
        monkeypatch.setattr(
            RedisSession, "wait_for_replica", lambda session, *_: waiting_sessions.append(session)
        )
        assert wal.append_entry(stream, b"a", 1, 0) == 1
        assert len(appending_sessions) == 1
        assert waiting_sessions == appending_sessions
