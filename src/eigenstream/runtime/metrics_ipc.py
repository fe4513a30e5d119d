"""Exchange metrics between the processes of one command, so that one scrape covers them all.

Each process inherits a datagram socket for requests. A requester sends one end of a new connection to it,
and reads the response from the other end. prometheus_client's multiprocess mode would need a directory of
mapped files, which outlive a crash and kill their process when the disk is full.
"""

import json
import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from threading import Thread
from typing import Any, NamedTuple

from prometheus_client import REGISTRY, Metric, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

_TIMEOUT_S = 3.0


class IpcEndpoint(NamedTuple):
    """The file descriptors through which the process ``name`` receives and sends requests."""

    name: str
    receive_descriptor: int
    send_descriptors: dict[str, int]
    """By the name of the receiving process."""


def create_endpoints(names: Sequence[str]) -> list[IpcEndpoint]:
    receive_descriptors, send_descriptors = {}, {}
    for name in names:
        receiver, sender = socket.socketpair(type=socket.SOCK_DGRAM)
        # The socket buffer of a stalled process fills up, which must not block a scrape.
        sender.setblocking(False)
        receive_descriptors[name], send_descriptors[name] = receiver.detach(), sender.detach()
    return [IpcEndpoint(name, receive_descriptors[name], send_descriptors) for name in names]


class MetricsExchange(Collector):
    """Serves this process's metrics, and collects those of all processes under the label ``process``."""

    def __init__(self, endpoint: IpcEndpoint) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._receiver = socket.socket(fileno=os.dup(endpoint.receive_descriptor))
        self._senders = {
            name: socket.socket(fileno=os.dup(descriptor))
            for name, descriptor in endpoint.send_descriptors.items()
        }
        Thread(target=self._serve_requests, name="metrics", daemon=True).start()

    def _serve_requests(self) -> None:
        while True:
            for descriptor in socket.recv_fds(self._receiver, 1, 1)[1]:
                with socket.socket(fileno=descriptor) as connection, suppress(OSError):
                    connection.settimeout(_TIMEOUT_S)
                    families = [
                        (family.name, family.documentation, family.type, family.samples)
                        for family in REGISTRY.collect()
                    ]
                    connection.sendall(json.dumps(families).encode())

    def _request_metrics(self) -> dict[str, Any]:
        """Return the responses that arrive within the timeout, by process name."""
        connections, responses = {}, {}
        with ExitStack() as stack:
            for name, sender in self._senders.items():
                local_end, remote_end = socket.socketpair()
                connections[name] = stack.enter_context(local_end)
                with remote_end, suppress(OSError):
                    socket.send_fds(sender, [b"?"], [remote_end.fileno()])
            deadline = time.monotonic() + _TIMEOUT_S
            for name, connection in connections.items():
                connection.settimeout(max(deadline - time.monotonic(), 0.1))
                with suppress(OSError, ValueError), connection.makefile("rb") as response:
                    responses[name] = json.load(response)
        return responses

    def collect(self) -> Iterator[Metric]:
        responses = self._request_metrics()
        families: dict[str, Metric] = {}
        up_gauge = GaugeMetricFamily(
            "eigenstream_process_up", "Whether the process responded.", labels=["process"]
        )
        for process in self._senders:
            up_gauge.add_metric([process], process in responses)
            for name, documentation, metric_type, samples in responses.get(process, ()):
                family = families.setdefault(name, Metric(name, documentation, metric_type))
                for sample_name, labels, value, *_ in samples:
                    family.add_sample(sample_name, labels | {"process": process}, value)
        yield up_gauge
        yield from families.values()
