"""Inject SIGKILL and Redis failovers at random moments, under retrying writers."""

import random
import time
from collections import Counter

from tests.faults.writers import create_writers, wait_for_progress, write_in_background


def kill_at_random(service, redis, kill_count, seed):
    """Return the writers, and the number of kills of each role. ``redis`` may be None."""
    rng = random.Random(seed)
    kill_counts, pending_targets = Counter(), []
    commands = {"API server": "api", "first worker": "worker", "second worker": "worker"}
    processes = {role: service.start(command) for role, command in commands.items()}
    roles = [*commands, *(["Redis"] if redis else [])]
    writers = create_writers(service.http, seed)
    with write_in_background(writers, pause_s=0.1):
        for _ in range(kill_count):
            # Targets are sampled without replacement, so that even a short run kills each.
            pending_targets = pending_targets or rng.sample([*roles, "all at once"], len(roles) + 1)
            kill_counts[target := pending_targets.pop()] += 1
            target_roles = roles if target == "all at once" else [target]
            # Without this wait, the kill interrupts the recovery from the previous one.
            if rng.random() < 0.7:
                wait_for_progress(rng.choice(writers))
            time.sleep(rng.uniform(0, 0.3))
            for role, process in processes.items():
                assert process.poll() is None, f"the {role} exited unexpectedly"
            for role in target_roles:
                if role == "Redis":
                    redis.close()
                else:
                    service.kill(processes[role])
            for role in reversed(target_roles):
                if role == "Redis":
                    redis.start()
                else:
                    processes[role] = service.start(commands[role])
    return writers, kill_counts


def fail_over_at_random(service, replicated, failover_count, seed):
    """Kill the primary of ``replicated`` and promote its replica, repeatedly. Return the writers."""
    rng = random.Random(seed)
    commands = ["api", "worker", "worker"]
    processes = [service.start(command) for command in commands]
    writers = create_writers(service.http, seed)
    with write_in_background(writers, pause_s=0.05):
        for _ in range(failover_count):
            if rng.random() < 0.7:
                wait_for_progress(rng.choice(writers))
            # A stalled link leaves the primary with writes that the replica never gets.
            if rng.random() < 0.7:
                replicated.link.is_forwarding.clear()
            time.sleep(rng.uniform(0, 0.3))
            if rng.random() < 0.3:
                index = rng.randrange(len(commands))
                service.kill(processes[index])
                replicated.fail_over()
                processes[index] = service.start(commands[index])
            else:
                replicated.fail_over()
    return writers
