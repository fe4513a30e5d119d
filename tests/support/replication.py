"""A Redis primary with a replica, and a sentinel that can watch them."""

import subprocess

import redis

from harness.processes import RedisServer, find_free_port, wait_until
from tests.support.tcp_proxy import TcpProxy


class ReplicatedRedis:
    """``url`` leads to the primary through ``address``. Replication runs through ``link``."""

    def __init__(self, directory):
        self.primary, self.replica = (
            RedisServer(directory / name, "--repl-diskless-sync-delay", "0") for name in ("first", "second")
        )
        self.address, self.link = TcpProxy(self.primary.port), TcpProxy(self.primary.port)
        self.url = f"redis://127.0.0.1:{self.address.port}/0"
        self.attach_replica(self.link.port)

    def attach_replica(self, port):
        self.replica.execute_command("REPLICAOF", "127.0.0.1", port)
        wait_until(self._is_synchronised, tolerate=redis.RedisError)

    def _is_synchronised(self):
        is_online = self.primary.execute_command("INFO").get("slave0", {}).get("state") == "online"
        return is_online and self.replica.execute_command("INFO").get("master_link_status") == "up"

    def promote_replica(self):
        """Swap the roles, and send new connections to the new primary."""
        self.replica.execute_command("REPLICAOF", "NO", "ONE")
        self.primary, self.replica = self.replica, self.primary
        self.address.target_port = self.link.target_port = self.primary.port

    def fail_over(self):
        """Kill the primary, promote the replica, and bring the old primary back as its replica."""
        self.primary.close()
        self.link.disconnect_all()
        self.promote_replica()
        self.replica.start("--replicaof", "127.0.0.1", str(self.link.port))
        wait_until(self._is_synchronised, tolerate=redis.RedisError)

    def close(self):
        for resource in (self.address, self.link, self.primary, self.replica):
            resource.close()


class Sentinel:
    def __init__(self, directory, primary_port):
        self.port = find_free_port()
        configuration = directory / "sentinel.conf"
        configuration.write_text(
            f"bind 127.0.0.1\nport {self.port}\ndir {directory}\n"
            f"sentinel monitor eigen 127.0.0.1 {primary_port} 1\n"
            "sentinel down-after-milliseconds eigen 1000\nsentinel failover-timeout eigen 3000\n"
        )
        self._process = subprocess.Popen(
            ["redis-server", configuration, "--sentinel"], stdout=subprocess.DEVNULL
        )
        self.client = redis.Redis("127.0.0.1", self.port, protocol=2)
        wait_until(self._has_found_replica, tolerate=redis.RedisError)

    def _has_found_replica(self):
        return any(replica["master-link-status"] == "ok" for replica in self.client.sentinel_slaves("eigen"))

    def close(self):
        self.client.close()
        self._process.kill()
        self._process.wait()
