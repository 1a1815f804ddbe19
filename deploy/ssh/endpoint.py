"""Where a board is and how to reach it: its settings, with ~/.ssh/config filling in the rest."""

import getpass
import glob
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

import paramiko

from edgesdk.config.boards import BoardSettings, parse_address
from edgesdk.errors import InputError

_DEFAULT_PORT = 22
_DEFAULT_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")
_MAX_DEPTH = 8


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
    accept_new_key: bool
    identity_files: tuple[Path, ...]
    identities_only: bool
    password_env: str | None
    proxy_command: str | None
    jump: "Endpoint | None"
    # What `edgesdk board forget` calls it.
    label: str

    def __str__(self) -> str:
        return f"{self.user}@{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


def is_alias(name: str) -> bool:
    """Whether a Host line of ~/.ssh/config, other than `*`, names it."""
    lines = re.findall(r"(?im)^\s*host[\s=]+(.*)", _user_config())
    probe = "".join(f"Host {line}\nNamed yes\n" for line in lines if "*" not in line.split())
    return "named" in _lookup(probe, name)


def find_endpoint(settings: BoardSettings, label: str, depth: int = 0) -> Endpoint:
    # The first value of an option wins, and tokens such as %p must see the board's own settings.
    given = {"User": settings.user, "Port": settings.port}
    first = "".join(f"{key} {value}\n" for key, value in given.items() if value)
    options = _lookup(first + _user_config(), settings.host)
    if not options.get("port", "22").isdecimal():
        raise InputError(f"~/.ssh/config: the Port of {settings.host} is not a number")
    host, port = options["hostname"], int(options.get("port", _DEFAULT_PORT))
    keys = [*filter(None, [settings.identity_file]), *map(Path, options.get("identityfile", []))]
    if settings.identity_file and not settings.identity_file.is_file():
        raise InputError(f"the identity_file of {label}, {settings.identity_file}, does not exist")

    def files(option: str, default: str) -> tuple[Path, ...]:
        return tuple(Path(name).expanduser() for name in shlex.split(options.get(option, default)) if name != "none")

    return Endpoint(
        host=host,
        port=port,
        user=options.get("user") or getpass.getuser(),
        timeout=settings.timeout,
        key_name=options.get("hostkeyalias") or (host if port == _DEFAULT_PORT else f"[{host}]:{port}").lower(),
        known_hosts=files("userknownhostsfile", "~/.ssh/known_hosts ~/.ssh/known_hosts2"),
        system_known_hosts=files("globalknownhostsfile", "/etc/ssh/ssh_known_hosts"),
        accept_new_key=options.get("stricthostkeychecking", "").lower() not in ("yes", "true"),
        identity_files=tuple(keys or (Path.home() / ".ssh" / name for name in _DEFAULT_KEYS)),
        identities_only=options.get("identitiesonly", "").lower() in ("yes", "true"),
        password_env=settings.password_env,
        proxy_command=options.get("proxycommand"),
        jump=_last_jump(options.get("proxyjump", "none"), settings.timeout, depth),
        label=label,
    )


def _last_jump(hops: str, timeout: float, depth: int) -> Endpoint | None:
    if hops.lower() == "none":
        return None
    if depth == _MAX_DEPTH:
        raise InputError(f"~/.ssh/config: ProxyJump {hops} leads back to itself")
    earlier, _, last = hops.rpartition(",")
    try:
        settings = BoardSettings.model_validate(parse_address(last) | {"timeout": timeout})
    except ValueError:
        raise InputError(f"~/.ssh/config: ProxyJump {hops} is not a list of [user@]host[:port]") from None
    # A board's password is not for the machines on the way to it.
    jump = replace(find_endpoint(settings, last, depth + 1), password_env=None)
    return replace(jump, jump=_last_jump(earlier, timeout, depth + 1), proxy_command=None) if earlier else jump


def _lookup(config: str, host: str) -> paramiko.SSHConfigDict:
    try:
        return paramiko.SSHConfig.from_text(config).lookup(host)
    except (paramiko.SSHException, KeyError) as error:
        raise InputError(f"~/.ssh/config: {error}") from error


def _user_config() -> str:
    return _with_includes(Path.home() / ".ssh" / "config", "Host *", 0)


def _with_includes(path: Path, block: str, depth: int) -> str:
    """paramiko knows neither Include nor comments at the end of a line. `block` is the Host line in force."""
    if not path.is_file() or depth > _MAX_DEPTH:
        return ""
    lines = []
    for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        if "command" not in line.lower():
            line = re.sub(r"\s#.*", "", line)
        if re.match(r"\s*(host|match)[\s=]", line, re.IGNORECASE):
            block = line
        if included := re.match(r"\s*include[\s=]+(.*)", line, re.IGNORECASE):
            patterns = (Path.home() / ".ssh" / Path(name).expanduser() for name in shlex.split(included[1]))
            files = (Path(name) for pattern in patterns for name in sorted(glob.glob(str(pattern))))  # noqa: PTH207
            line = "\n".join(f"{_with_includes(file, block, depth + 1)}\n{block}" for file in files)
        lines.append(line)
    return "\n".join(lines)
