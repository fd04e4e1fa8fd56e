"""A loopback port that passes bytes on to a node, and can be slow, frozen or down as that node could."""

import socket
import time
from contextlib import contextmanager, suppress
from threading import Event, Thread

from tests.support.sessions import serving


class Relay:
    def __init__(self, node):
        self.address = node.host, node.port  # where new connections go
        self.port = None
        self.delay = 0.0  # seconds for each piece of a reply
        self.bytes_from_node = 0
        self._down, self._links, self._thawed = False, set(), Event()
        self._thawed.set()

    @property
    def url(self):
        return f"cassandra://127.0.0.1:{self.port}"

    def freeze(self):
        """Like a stopped process: connections are still taken, and nothing is answered."""
        self._thawed.clear()

    def go_down(self):
        self._down = True
        for link in list(self._links):
            _hang_up(link)
        self._thawed.set()

    def come_back(self):
        self._down = False
        self._thawed.set()

    def handle(self, client):
        if self._down:
            return
        self._links.add(client)
        with suppress(OSError), socket.create_connection(self.address) as node:
            for link in (client, node):
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.greet(client, node)
            replies = Thread(target=self._pump, args=(node, client, True))
            replies.start()
            self._pump(client, node, False)
            replies.join()
        self._links.discard(client)

    def greet(self, client, node):
        """A subclass can take part in the start of a connection."""

    def _pump(self, source, sink, from_node):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._thawed.wait()
                if from_node:
                    self.bytes_from_node += len(data)
                    time.sleep(self.delay)
                sink.sendall(data)
        _hang_up(sink)


def _hang_up(link):
    with suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)


@contextmanager
def relay_to(node):
    relay = Relay(node)
    with serving(relay.handle) as relay.port:
        try:
            yield relay
        finally:
            relay.go_down()
