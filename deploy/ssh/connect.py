"""Opens an SSH connection, directly or through a proxy."""

import logging
import os
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress
from typing import Any

import paramiko

from edgesdk.base.errors import BoardError
from edgesdk.deploy.ssh.endpoint import Endpoint
from edgesdk.deploy.ssh.hostkeys import check_host_key, preferred_kinds
from edgesdk.deploy.ssh.login import log_in
from edgesdk.deploy.ssh.shell import LINK_FAILURES, LinkError, UnreachableError

log = logging.getLogger(__name__)


def connect(endpoint: Endpoint, resources: ExitStack) -> paramiko.Transport:
    """A logged-in connection, which lasts until `resources` closes."""
    log.debug("connecting to %s", endpoint)
    try:
        transport = client_transport(_open_link(endpoint, resources), endpoint.timeout, resources)
        security = transport.get_security_options()
        security.key_types = preferred_kinds(endpoint, security.key_types)
        greeted = threading.Event()
        transport.start_client(greeted)
        if not greeted.wait(endpoint.timeout):
            raise TimeoutError
        if not transport.is_active():
            raise transport.get_exception() or EOFError
        check_host_key(endpoint, transport.get_remote_server_key())
        log_in(transport, endpoint)
    except paramiko.ssh_exception.IncompatiblePeer as error:
        raise BoardError(f"{endpoint} has an SSH server that is too old: {error}") from error
    except TimeoutError as error:
        raise BoardError(f"cannot reach {endpoint}: no answer within {endpoint.timeout:g} s") from error
    except LINK_FAILURES as error:
        raise LinkError(f"cannot log in to {endpoint}: {str(error) or 'the connection closed'}") from error
    return transport


def client_transport(link: Any, timeout: float, resources: ExitStack) -> paramiko.Transport:
    transport = resources.enter_context(paramiko.Transport(link))
    transport.auth_timeout = timeout
    # Later than our own, whose message is clearer.
    transport.banner_timeout = transport.handshake_timeout = timeout + 1
    return transport


def _open_link(endpoint: Endpoint, resources: ExitStack) -> socket.socket | paramiko.Channel:
    if endpoint.proxy_command:
        # Not paramiko's ProxyCommand, which uses no shell and spins once the command has ended.
        ours, theirs = socket.socketpair()
        with theirs:
            command = [os.environ.get("SHELL") or "sh", "-c", f"exec {endpoint.proxy_command}"]  # as `ssh` runs it
            proxy = subprocess.Popen(command, stdin=theirs.fileno(), stdout=theirs.fileno())
        resources.callback(proxy.wait)
        resources.callback(proxy.kill)
        return resources.enter_context(ours)
    try:
        if endpoint.jump:
            jump = connect(endpoint.jump, resources)
            return jump.open_channel("direct-tcpip", (endpoint.host, endpoint.port), ("", 0), timeout=endpoint.timeout)
        link = resources.enter_context(_dial(endpoint))
    except TimeoutError:
        raise
    except (OSError, paramiko.ChannelException) as error:
        cause = getattr(error, "strerror", None) or getattr(error, "text", error)
        raise UnreachableError(f"cannot reach {endpoint}: {cause}") from error
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def _dial(endpoint: Endpoint) -> socket.socket:
    """Tries each of the host's addresses. `socket.create_connection` can choose neither a family nor an interface."""
    *others, last = socket.getaddrinfo(endpoint.host, endpoint.port, endpoint.family, socket.SOCK_STREAM)
    for family, *_, address in others:
        with suppress(OSError):
            return _dial_address(endpoint, family, address)
    return _dial_address(endpoint, last[0], last[-1])


def _dial_address(endpoint: Endpoint, family: socket.AddressFamily, address: tuple[Any, ...]) -> socket.socket:
    with ExitStack() as unless_connected:
        link = unless_connected.enter_context(socket.socket(family))
        link.settimeout(endpoint.timeout)
        try:
            if endpoint.bind_address:
                link.bind((endpoint.bind_address, 0))
            elif endpoint.bind_interface:
                link.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, os.fsencode(endpoint.bind_interface))
        except OSError as error:
            source = endpoint.bind_address or endpoint.bind_interface
            raise OSError(error.errno, f"the SSH config binds to {source}: {error.strerror}") from error
        link.connect(address)
        unless_connected.pop_all()
    return link
