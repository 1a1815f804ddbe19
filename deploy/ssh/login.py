"""Logs in: with no password as EVM images allow, else with keys, the agent or a password."""

import functools
import getpass
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.pkey import UnknownKeyType

from edgesdk.base.errors import BoardError
from edgesdk.deploy.ssh.endpoint import Endpoint

PASSPHRASE_VARIABLE = "EDGESDK_KEY_PASSPHRASE"
_PASSWORD_METHODS = {"password", "keyboard-interactive"}
_UNREADABLE_KEY = (ValueError, paramiko.SSHException, UnknownKeyType, UnsupportedAlgorithm)
# A server hangs up after about this many refusals. Any sooner, it is more likely the link.
_USUAL_TRIES = 6
_asking = threading.Lock()
# Answers by question, so that a retry or another board with the same key does not ask again.
_answers: dict[str, str] = {}


@dataclass
class _Login:
    transport: paramiko.Transport
    endpoint: Endpoint
    methods: set[str] = field(default_factory=lambda: {"publickey", *_PASSWORD_METHODS})
    tried: list[str] = field(default_factory=list)

    def attempt(self, what: str, authenticate: Callable[[str], list[str]]) -> None:
        try:
            self.methods = set(authenticate(self.endpoint.user))
        except paramiko.BadAuthenticationType as refusal:
            self.methods = set(refusal.allowed_types)
        except (paramiko.SSHException, EOFError) as error:
            if "timeout" in str(error):
                raise TimeoutError from error
        self.tried.append(what)

    def wants(self, *methods: str) -> bool:
        still_open = self.transport.is_active() and not self.transport.is_authenticated()
        return still_open and not self.methods.isdisjoint(methods)

    def offer_key(self, what: str, key: paramiko.PKey) -> None:
        if self.wants("publickey"):
            self.attempt(what, lambda user: self.transport.auth_publickey(user, key))

    def offer_password(self, what: str, password: str) -> None:
        if self.wants("password"):
            self.attempt(what, lambda user: self.transport.auth_password(user, password))
        elif self.wants("keyboard-interactive"):
            self.attempt(
                what, lambda user: self.transport.auth_interactive(user, lambda *ask: [password] * len(ask[2]))
            )


def log_in(transport: paramiko.Transport, endpoint: Endpoint) -> None:
    """Everything that needs no typing comes first."""
    login = _Login(transport, endpoint)
    login.attempt("no password", transport.auth_none)
    locked: list[Path] = []
    if login.wants("publickey"):
        with socket.socket(socket.AF_UNIX) as link:
            for what, key in _ready_keys(endpoint, _agent_keys(link, endpoint.agent), locked, login.tried):
                login.offer_key(what, key)
    password = os.environ.get(endpoint.password_env or "")
    if password is not None:
        login.offer_password(f"the password in {endpoint.password_env}", password)
    for path in locked:
        if login.wants("publickey"):
            _offer_locked_key(login, path)
    question = f"Password for {endpoint}: "
    if password is None and login.wants(*_PASSWORD_METHODS) and (typed := _ask(question)):
        login.offer_password("the typed password", typed)
    if transport.is_authenticated():
        return
    if not transport.is_active() and len(login.tried) < _USUAL_TRIES:
        raise ConnectionError(f"the connection closed after trying {', '.join(login.tried)}")
    _answers.pop(question, None)
    can_set = password is None and endpoint.password_env and login.methods & _PASSWORD_METHODS
    hint = f"Set {endpoint.password_env}, or give a key" if can_set else f"It takes: {', '.join(sorted(login.methods))}"
    raise BoardError(f"{endpoint} refused the login. Tried {', '.join(login.tried)}. {hint}")


def _agent_keys(link: socket.socket, path: str) -> Sequence[paramiko.AgentKey]:
    """They sign through `link`. `paramiko.Agent` knows only SSH_AUTH_SOCK. As for `ssh`, an agent may be gone."""
    if not path:
        return ()
    agent = paramiko.agent.AgentSSH()
    with suppress(OSError):
        link.connect(path)
        agent._connect(link)  # type: ignore[attr-defined]
    return agent.get_keys()


def _ready_keys(
    endpoint: Endpoint, agent_keys: Sequence[paramiko.AgentKey], locked: list[Path], notes: list[str]
) -> Iterator[tuple[str, paramiko.PKey]]:
    """The identity files' keys, then the agent's others. Files that need a passphrase go to `locked`."""
    held = {key.get_base64(): key for key in agent_keys}
    for path in endpoint.identity_files:
        public = path if path.suffix == ".pub" else path.with_name(f"{path.name}.pub")
        words = public.read_text(errors="replace").split() if public.is_file() else []
        if len(words) > 1 and words[1] in held:
            yield f"{path} in the agent", held.pop(words[1])
        elif path.is_file():
            try:
                yield str(path), paramiko.PKey.from_path(path)
            except TypeError:
                locked.append(path)
            except (OSError, *_UNREADABLE_KEY):
                notes.append(f"{path} (not a private key that edgesdk can read)")
    if not endpoint.identities_only:
        yield from ((f"the agent's key {key.fingerprint}", key) for key in held.values())


def _offer_locked_key(login: _Login, path: Path) -> None:
    question = f"Passphrase for {path}: "
    passphrase = os.environ.get(PASSPHRASE_VARIABLE) or _ask(question)
    key = _unlock(path, path.stat().st_mtime_ns, passphrase) if passphrase else None
    if key:
        login.offer_key(str(path), key)
    elif passphrase:
        _answers.pop(question, None)
        login.tried.append(f"{path} (wrong passphrase)")
    else:
        login.tried.append(f"{path} (encrypted: add it to the agent, or set {PASSPHRASE_VARIABLE})")


@functools.cache  # unlocking is slow by design
def _unlock(path: Path, _modified: int, passphrase: str) -> paramiko.PKey | None:
    with suppress(*_UNREADABLE_KEY):
        return paramiko.PKey.from_path(path, passphrase.encode())  # type: ignore[arg-type]
    return None


def _ask(question: str) -> str:
    """Empty if there is no terminal to ask at."""
    with _asking:
        if question not in _answers and sys.stdin and sys.stdin.isatty():
            with suppress(EOFError):
                _answers[question] = getpass.getpass(question)
        return _answers.get(question, "")
