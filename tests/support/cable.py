"""A cable to a test board that counts what passes, and can be cut or go dead."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

from support.boards import LOOPBACK


class Cable(socketserver.ThreadingTCPServer):
    """Fails once the PC has sent as many bytes on one connection as the first entry of `faults`, which is then used up.

    A `silent` fault passes nothing more on that connection and tells neither end. Otherwise both ends are closed.
    """

    daemon_threads = True

    def __init__(self, machine):
        super().__init__((LOOPBACK, 0), _Connection)
        self.target = (machine.settings["host"], machine.port)
        self.settings = machine.settings | {"host": LOOPBACK, "port": self.server_address[1]}
        self.faults, self.silent = [], False
        self.connections = self.sent = self.received = 0
        # Where each of the PC's writes ended, on the latest connection.
        self.marks = []
        self.unplugged = threading.Event()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        cable, pc = self.server, self.request
        cable.connections += 1
        cable.marks = marks = [0]
        with suppress(OSError), socket.create_connection(cable.target) as board:
            for end in (pc, board):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([pc, board], [], [])[0][0]).recv(65536):
                if source is board:
                    cable.received += len(data)
                    pc.sendall(data)
                    continue
                if cable.faults and marks[-1] + len(data) >= cable.faults[0]:
                    board.sendall(data[: cable.faults.pop(0) - marks[-1]])
                    if cable.silent:
                        cable.unplugged.wait()
                    return
                cable.sent += len(data)
                marks.append(marks[-1] + len(data))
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
