"""Where a board is and how to reach it: its settings, with OpenSSH's config filling in the rest."""

import getpass
import os
import re
import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgesdk.base.errors import InputError
from edgesdk.config.boards import BoardSettings, parse_address
from edgesdk.deploy.ssh.openssh import HostConfig, account_home, config_in_other_home, host_config

_DEFAULT_PORT = 22
_DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
_DEFAULT_KNOWN_HOSTS = "~/.ssh/known_hosts ~/.ssh/known_hosts2"
_MOST_JUMPS = 8
_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    user: str
    timeout: float
    # The host's name in known_hosts, the user's own such files (new keys go in the first), and the system's.
    key_name: str
    known_hosts: tuple[Path, ...]
    system_known_hosts: tuple[Path, ...]
    # KnownHostsCommand, with the tokens that do not depend on the key, and RevokedHostKeys.
    known_hosts_command: str | None
    tokens: Mapping[str, str]
    revoked_keys: Path | None
    accept_new_key: bool
    identity_files: tuple[Path, ...]
    identities_only: bool
    # The agent's socket, or "" for no agent.
    agent: str
    password_env: str | None
    family: socket.AddressFamily
    bind_address: str
    bind_interface: str
    proxy_command: str | None
    jump: "Endpoint | None"
    # What `edgesdk board forget` calls it.
    label: str

    def __str__(self) -> str:
        return f"{self.user}@{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


def find_endpoint(settings: BoardSettings, label: str, earlier_jumps: str = "", depth: int = 0) -> Endpoint:
    """`earlier_jumps` are the hops before this one in a ProxyJump list, which replace any proxy of its own."""
    if settings.identity_file and not settings.identity_file.is_file():
        raise InputError(f"the identity_file of {label}, {settings.identity_file}, does not exist")
    given = {"-l": settings.user, "-p": settings.port, "-i": settings.identity_file, "-J": earlier_jumps}
    flags = [word for flag, value in given.items() if value for word in (flag, str(value))]
    config = host_config(settings.host, flags)
    if config.get("proxycommand") and config.get("proxyusefdpass") == "yes":
        raise InputError(f"the SSH config of {settings.host} has ProxyUseFdpass, which edgesdk does not support")

    host, port = config.get("hostname", settings.host), int(config.get("port", str(settings.port or _DEFAULT_PORT)))
    user, key_alias = config.get("user") or settings.user or getpass.getuser(), config.get("hostkeyalias")
    tokens = {"%": "%", "h": host, "k": key_alias or settings.host, "n": settings.host, "p": str(port), "r": user}
    jumps, proxy, lookup, revoked = (
        None if config.get(option, "none").lower() == "none" else config.get(option)
        for option in ("proxyjump", "proxycommand", "knownhostscommand", "revokedhostkeys")
    )
    return Endpoint(
        host=host,
        port=port,
        user=user,
        timeout=settings.timeout,
        key_name=(key_alias or (host if port == _DEFAULT_PORT else f"[{host}]:{port}")).lower(),
        known_hosts=_user_known_hosts(config.get("userknownhostsfile", _DEFAULT_KNOWN_HOSTS)),
        system_known_hosts=tuple(_paths(config.get("globalknownhostsfile", "/etc/ssh/ssh_known_hosts"))),
        known_hosts_command=lookup,
        tokens=tokens | {"d": str(account_home()), "i": str(os.getuid())},
        revoked_keys=_in_home(revoked, account_home()) if revoked else None,
        accept_new_key=config.get("stricthostkeychecking") not in ("yes", "true"),
        identity_files=tuple(dict.fromkeys(_identity_files(settings, config, flags))),
        identities_only=config.get("identitiesonly") == "yes",
        agent=_agent(config.get("identityagent", "SSH_AUTH_SOCK")),
        password_env=settings.password_env,
        family=_FAMILIES.get(config.get("addressfamily"), socket.AF_UNSPEC),
        bind_address=config.get("bindaddress"),
        bind_interface=config.get("bindinterface"),
        proxy_command=proxy and expand_tokens(proxy, tokens),
        jump=_last_jump(expand_tokens(jumps, tokens), settings.timeout, depth) if jumps else None,
        label=label,
    )


def expand_tokens(text: str, tokens: Mapping[str, str]) -> str:
    """`ssh -G` leaves the tokens in ProxyJump and in commands."""
    try:
        return re.sub(r"%(.?)", lambda token: tokens[token[1]], text)
    except KeyError as error:
        raise InputError(f"the SSH config has the unknown token %{error.args[0]} in {text}") from None


def _agent(setting: str) -> str:
    """IdentityAgent is a path, `none`, or a variable that holds the path."""
    if setting == "SSH_AUTH_SOCK" or setting.startswith("$"):
        return os.environ.get(setting.removeprefix("$"), "")
    return "" if setting == "none" else setting


def _last_jump(hops: str, timeout: float, depth: int) -> Endpoint:
    if depth == _MOST_JUMPS:
        raise InputError(f"the SSH config's ProxyJump {hops} leads back to itself")
    earlier, _, last = hops.rpartition(",")
    try:
        settings = BoardSettings.model_validate(parse_address(last) | {"timeout": timeout})
    except ValueError:
        raise InputError(f"the SSH config's ProxyJump {hops} is not a list of [user@]host[:port]") from None
    # A board's password is not for the machines on the way to it.
    return replace(find_endpoint(settings, last, earlier, depth + 1), password_env=None)


def _identity_files(settings: BoardSettings, config: HostConfig, flags: Sequence[str]) -> Iterator[Path]:
    homes = [Path.home()] if config_in_other_home() else [Path.home(), account_home()]
    if settings.identity_file:
        yield settings.identity_file
    for name in config.options.get("identityfile", () if settings.identity_file else _DEFAULT_KEYS):
        if name in ("none", str(settings.identity_file)):
            continue
        if re.search(r"%|\$\{", name):
            # `ssh -G` leaves these tokens, but expands the same ones in a ControlPath. The dot keeps it off a `~`.
            name = host_config(settings.host, [*flags, "-S", f".{name}"]).get("controlpath")[1:]
        yield from (_in_home(name, home) for home in homes)


def _user_known_hosts(listed: str) -> tuple[Path, ...]:
    """Where $HOME is not the account's home, a file in the account's .ssh comes after its namesake in $HOME's."""
    paths, folder = list(_paths(listed)), account_home() / ".ssh"
    ours = [Path.home() / ".ssh" / path.relative_to(folder) if path.is_relative_to(folder) else path for path in paths]
    if config_in_other_home() and paths == list(_paths(_DEFAULT_KNOWN_HOSTS)):
        return tuple(ours)
    return tuple(dict.fromkeys([*ours, *paths]))


def _paths(listed: str) -> Iterator[Path]:
    """`ssh -G` puts spaces between paths, and does not quote those that have spaces in them."""
    for name in re.split(r" (?=[/~])", listed) if listed != "none" else ():
        whole, words = _in_home(name, account_home()), [_in_home(word, account_home()) for word in name.split()]
        yield from words if not whole.is_file() and any(word.is_file() for word in words) else [whole]


def _in_home(name: str, home: Path) -> Path:
    return home / name[2:] if name.startswith("~/") else Path(os.path.expanduser(name))  # noqa: PTH111
