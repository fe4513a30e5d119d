"""When steps and refinements are scheduled."""

import pytest

from eigenstream.workers.refinement_policy import RefinementPolicy

BULK_BYTES, STREAM_BYTES = 16 << 20, 20_000


def create_policy(idle_s, since_refinement_s, byte_count):
    """Return a policy, at time 1000, whose last refinement took two seconds."""
    policy = RefinementPolicy(now=0)
    policy.record_write(1000 - idle_s, byte_count)
    policy.record_refinement(1000 - since_refinement_s, duration_s=2)
    return policy


@pytest.mark.parametrize(
    ("idle_s", "since_refinement_s", "byte_count", "has_backlog", "expected"),
    [
        pytest.param(0, 99, BULK_BYTES, True, False, id="bulk load in progress"),
        pytest.param(0.05, 99, BULK_BYTES, False, False, id="short gap in bulk load"),
        pytest.param(5, 1, BULK_BYTES, True, False, id="refinement published during bulk load"),
        pytest.param(0.2, 99, BULK_BYTES, False, True, id="bulk load has ended"),
        pytest.param(0, 999, BULK_BYTES, True, True, id="permanent bulk load"),
        pytest.param(0, 3, STREAM_BYTES, True, True, id="stream"),
        pytest.param(0.5, 0.3, STREAM_BYTES, False, False, id="cooldown after last refinement"),
        pytest.param(1.5, 0, STREAM_BYTES, False, True, id="load ended during last refinement"),
    ],
)
def test_should_correct(idle_s, since_refinement_s, byte_count, has_backlog, expected):
    assert create_policy(idle_s, since_refinement_s, byte_count).should_correct(1000, has_backlog) is expected


@pytest.mark.parametrize(
    ("idle_s", "has_backlog", "is_urgent", "expected"),
    [
        pytest.param(0, False, True, True, id="client is waiting"),
        pytest.param(0, True, True, False, id="client waits for a bulk load"),
        pytest.param(3, False, False, False, id="slow stream continues"),
        pytest.param(9, False, False, True, id="slow stream has stopped"),
    ],
)
def test_should_converge(idle_s, has_backlog, is_urgent, expected):
    assert create_policy(idle_s, 99, STREAM_BYTES).should_converge(1000, has_backlog, is_urgent) is expected


def test_steps_are_less_than_a_second_apart_except_in_bulk_load():
    policy = create_policy(0, 99, STREAM_BYTES)
    assert policy.should_step(1000, has_backlog=True)
    policy.record_step(1000)
    assert [policy.should_step(now, has_backlog=True) for now in (1000.2, 1000.9)] == [False, True]
    policy.record_write(1001, BULK_BYTES)
    assert not policy.should_step(1001, has_backlog=True)
    policy.record_write(1003, STREAM_BYTES)
    assert policy.should_step(1003, has_backlog=True)


@pytest.mark.parametrize(("backlog_bytes", "expected"), [(STREAM_BYTES, True), (BULK_BYTES, False)])
def test_large_backlog_is_a_bulk_load_at_any_rate(backlog_bytes, expected):
    policy = create_policy(0, 99, STREAM_BYTES)
    policy.record_backlog(backlog_bytes)
    assert policy.should_step(1000, has_backlog=True) is expected
    assert policy.should_correct(1000, has_backlog=True) is expected


@pytest.mark.parametrize("is_awaited", [False, True])
def test_time_spent_applying_is_a_pause_unless_the_writer_waits(is_awaited):
    policy = RefinementPolicy(now=0)
    policy.record_write(1000, BULK_BYTES, duration_s=0.5, is_awaited=is_awaited)
    assert policy.is_idle(1000, has_backlog=False) == (not is_awaited)
    assert not policy.is_idle(1000, has_backlog=True)


def test_failed_refinement_is_retried_with_exponential_backoff():
    policy = RefinementPolicy(now=0)
    for delay_s in (2, 4, 8):
        policy.record_failure()
        assert (policy.can_retry(delay_s - 0.1), policy.can_retry(delay_s)) == (False, True)


def test_only_sustained_small_writes_are_gathered():
    policy = RefinementPolicy(now=0)
    is_gathering = []
    for now, byte_count in [
        (10, 100),
        (11, 100),
        (12, 100),
        (13, BULK_BYTES),
        (14, 100),
        (15, 100),
        (20, 100),
    ]:
        policy.record_write(now, byte_count)
        is_gathering.append(policy.should_gather(now + 0.1))
        assert not policy.should_gather(now + 0.9)
    assert is_gathering == [False, False, True, False, False, True, False]
