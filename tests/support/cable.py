"""A cable to a test board that counts what passes, and can be cut or go dead."""

import math
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from support.boards import LOOPBACK


class Cable(socketserver.ThreadingTCPServer):
    """Each new connection takes the first entry of `faults`, and fails once the PC has sent that many bytes on it.

    A `silent` fault passes nothing more on that connection and tells neither end. Otherwise both ends are closed.
    """

    daemon_threads = True

    def __init__(self, machine):
        super().__init__((LOOPBACK, 0), _Connection)
        self.target = (machine.settings["host"], machine.port)
        self.settings = machine.settings | {"host": LOOPBACK, "port": self.server_address[1]}
        self.faults, self.silent = [], False
        self.connections = self.sent = self.received = 0
        self.unplugged = threading.Event()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        cable, pc = self.server, self.request
        cable.connections += 1
        left = cable.faults.pop(0) if cable.faults else math.inf
        with suppress(OSError), socket.create_connection(cable.target) as board:
            for end in (pc, board):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([pc, board], [], [])[0][0]).recv(65536):
                if source is board:
                    cable.received += len(data)
                    pc.sendall(data)
                    continue
                if len(data) >= left:
                    board.sendall(data[:left])
                    if cable.silent:
                        cable.unplugged.wait()
                    return
                cable.sent += len(data)
                left -= len(data)
                board.sendall(data)


@contextmanager
def cable_to(machine):
    with Cable(machine) as cable:
        threading.Thread(target=cable.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield cable
        finally:
            cable.unplugged.set()
            cable.shutdown()
