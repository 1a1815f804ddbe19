"""Opens an SSH connection, directly or through a proxy."""

import logging
import socket
import subprocess
from contextlib import ExitStack
from typing import Any

import paramiko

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
        transport.start_client(timeout=endpoint.timeout)
        if not transport.initial_kex_done:
            raise TimeoutError
        check_host_key(endpoint, transport.get_remote_server_key())
        log_in(transport, endpoint)
    except paramiko.ssh_exception.IncompatiblePeer as error:
        raise UnreachableError(f"{endpoint} has an SSH server that is too old: {error}") from error
    except LINK_FAILURES as error:
        cause = str(error) or f"no answer within {endpoint.timeout:g} s"
        raise LinkError(f"cannot log in to {endpoint}: {cause}") from error
    return transport


def client_transport(link: Any, timeout: float, resources: ExitStack) -> paramiko.Transport:
    transport = resources.enter_context(paramiko.Transport(link))
    transport.banner_timeout = transport.handshake_timeout = transport.auth_timeout = timeout
    return transport


def _open_link(endpoint: Endpoint, resources: ExitStack) -> socket.socket | paramiko.Channel:
    if endpoint.proxy_command:
        # Not paramiko's ProxyCommand, which uses no shell and spins once the command has ended.
        ours, theirs = socket.socketpair()
        with theirs:
            proxy = subprocess.Popen(["sh", "-c", endpoint.proxy_command], stdin=theirs, stdout=theirs)
        resources.callback(proxy.wait)
        resources.callback(proxy.kill)
        return resources.enter_context(ours)
    address = (endpoint.host, endpoint.port)
    try:
        if endpoint.jump:
            jump = connect(endpoint.jump, resources)
            return jump.open_channel("direct-tcpip", address, ("", 0), timeout=endpoint.timeout)
        link = resources.enter_context(socket.create_connection(address, endpoint.timeout))
    except (OSError, paramiko.ChannelException) as error:
        cause = getattr(error, "strerror", None) or getattr(error, "text", error)
        raise UnreachableError(f"cannot reach {endpoint}: {cause}") from error
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link
