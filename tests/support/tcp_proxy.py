"""A loopback address that can be moved to another server, as a failover moves a DNS name."""

import socket
from contextlib import suppress
from threading import Event, Thread


class TcpProxy:
    def __init__(self, target_port):
        self.target_port = target_port
        self.is_forwarding = Event()
        """Clear it to stall every connection, as a partition would."""
        self.is_forwarding.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                # This can fail because the target is down, or because ``disconnect_all`` runs meanwhile.
                try:
                    self._connect_to_target(client)
                except OSError:
                    client.close()

    def _connect_to_target(self, client):
        server = socket.create_connection(("127.0.0.1", self.target_port))
        self._sockets += [client, server]
        for source, target in [(client, server), (server, client)]:
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            Thread(target=self._forward, args=(source, target), daemon=True).start()

    def _forward(self, source, target):
        with suppress(OSError):
            while chunk := source.recv(1 << 16):
                self.is_forwarding.wait()
                target.sendall(chunk)
        for connection in (source, target):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def disconnect_all(self):
        """Data that a stall has held back is lost."""
        connections, self._sockets = self._sockets, []
        for connection in connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()
        self.is_forwarding.set()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.disconnect_all()
