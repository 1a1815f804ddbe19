"""Checks, remembers and forgets host keys, in the known_hosts files that `ssh` uses."""

import fnmatch
import logging
import os
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import paramiko

from edgesdk.base.errors import BoardError
from edgesdk.base.files import replacing
from edgesdk.deploy.ssh.endpoint import Endpoint, expand_tokens

log = logging.getLogger(__name__)
_writing = threading.Lock()
_COMMAND_SECONDS = 60


@dataclass(frozen=True)
class _KnownKey:
    source: Path | str
    revoked: bool
    kind: str
    base64: str


def preferred_kinds(endpoint: Endpoint, supported: Sequence[str]) -> list[str]:
    """Host key algorithms, with those of the remembered keys first: a board may have one key of each kind."""
    known = {key.kind for key in _known_keys(endpoint) if not key.revoked}
    return sorted(supported, key=lambda kind: ("ssh-rsa" if kind.startswith("rsa-") else kind) not in known)


def check_host_key(endpoint: Endpoint, key: paramiko.PKey) -> None:
    """Accepts the remembered key, shows and remembers a first one, and refuses any other."""
    shown = f"{key.get_name()} {key.fingerprint}"
    if endpoint.revoked_keys and _is_revoked(key, endpoint.revoked_keys):
        raise BoardError(f"the host key of {endpoint.key_name} ({shown}) is revoked in {endpoint.revoked_keys}")
    with _writing:
        known = list(_known_keys(endpoint, key))
        same = [entry for entry in known if entry.base64 == key.get_base64()]
        others = [entry for entry in known if not entry.revoked]
        if revoked := [entry for entry in same if entry.revoked]:
            raise BoardError(f"the host key of {endpoint.key_name} ({shown}) is revoked in {revoked[0].source}")
        if same:
            return
        if others:
            raise BoardError(
                f"the host key of {endpoint.key_name} has changed: it is now {shown}, and {others[0].source} has "
                "another. Someone may be in between. If the board was reflashed, run: "
                f"edgesdk board forget {shlex.quote(endpoint.label)}"
            )
        if not endpoint.accept_new_key:
            raise BoardError(
                f"the host key of {endpoint.key_name} ({shown}) is not known, and the SSH config has "
                "StrictHostKeyChecking yes"
            )
        log.warning("new host key for %s: %s", endpoint.key_name, shown)
        if endpoint.known_hosts:
            _append(endpoint.known_hosts[0], f"{endpoint.key_name} {key.get_name()} {key.get_base64()}\n")


def forget_host_key(endpoint: Endpoint) -> list[Path]:
    """Takes the host out of the user's known_hosts files, and returns those that had it. Other hosts stay."""
    changed = []
    for path in endpoint.known_hosts:
        lines = _lines(path)
        kept = [_without(line, endpoint.key_name) for line in lines]
        if kept != lines:
            mode = path.stat().st_mode
            with replacing(path) as file:
                file.write("".join(kept).encode(errors="surrogateescape"))
            path.chmod(mode)
            changed.append(path)
    return changed


def _without(line: str, name: str) -> str:
    patterns = "".join(line.split()[:1])
    if patterns.startswith(("#", "@")) or not _names(patterns, name):
        return line
    others = [pattern for pattern in patterns.split(",") if pattern.lower() != name and not pattern.startswith("|")]
    if _names(",".join(others), name):
        others.append(f"!{name}")
    return line.replace(patterns, ",".join(others), 1) if others else ""


def _known_keys(endpoint: Endpoint, offered: paramiko.PKey | None = None) -> Iterator[_KnownKey]:
    # Not paramiko's HostKeys, which knows no wildcards and fails on a file that has a marker.
    sources: dict[Path | str, list[str]] = {
        path: _lines(path) for path in (*endpoint.known_hosts, *endpoint.system_known_hosts)
    }
    if endpoint.known_hosts_command:
        sources["KnownHostsCommand"] = _looked_up(endpoint.known_hosts_command, endpoint, offered)
    for source, lines in sources.items():
        for fields in map(str.split, lines):
            revoked = fields[:1] == ["@revoked"]
            fields = fields[revoked:]
            if len(fields) >= 3 and not fields[0].startswith(("#", "@")) and _names(fields[0], endpoint.key_name):
                yield _KnownKey(source, revoked, fields[1], fields[2])


def _looked_up(command: str, endpoint: Endpoint, key: paramiko.PKey | None) -> list[str]:
    """The lines that a KnownHostsCommand prints. As by `ssh`, it is asked before the key is offered, and after."""
    about_key = ("HOSTNAME", key.get_name(), key.get_base64(), key.fingerprint) if key else ("ORDER", *["NONE"] * 3)
    tokens = {**endpoint.tokens, "H": endpoint.key_name, **dict(zip("ItKf", about_key, strict=True))}
    try:
        program, *arguments = shlex.split(command)
        words = [program, *(expand_tokens(os.path.expandvars(word), tokens) for word in arguments)]
        output = subprocess.check_output(words, stdin=subprocess.DEVNULL, timeout=_COMMAND_SECONDS)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise BoardError(f"the SSH config's KnownHostsCommand failed: {error}") from error
    return output.decode(errors="replace").splitlines()


def _is_revoked(key: paramiko.PKey, listed: Path) -> bool:
    """`listed` has public keys, or is OpenSSH's binary key revocation list."""
    try:
        contents = listed.read_bytes()
        if not contents.startswith(b"SSHKRL"):
            return key.get_base64().encode() in contents.split()
        with tempfile.NamedTemporaryFile("w") as public:
            print(key.get_name(), key.get_base64(), file=public, flush=True)
            query = subprocess.run(["ssh-keygen", "-Q", "-f", listed, public.name], capture_output=True, check=False)
    except OSError as error:
        raise BoardError(f"cannot check the SSH config's RevokedHostKeys: {error}") from error
    return query.returncode != 0


def _names(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            return paramiko.HostKeys.hash_host(name, patterns) == patterns
        except (ValueError, AssertionError):
            return False
    listed = patterns.lower().replace("[", "[[]").split(",")
    matching = [pattern for pattern in listed if fnmatch.fnmatchcase(name.lower(), pattern.removeprefix("!"))]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def _lines(path: Path) -> list[str]:
    return path.read_bytes().decode(errors="surrogateescape").splitlines(keepends=True) if path.is_file() else []


def _append(path: Path, line: str) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished = any(not last.endswith("\n") for last in _lines(path)[-1:])
        with path.open("a", encoding="utf-8") as file:
            file.write("\n" * unfinished + line)
    except OSError as error:
        raise BoardError(
            f"cannot remember the host key in {path}, so a change would go unnoticed: {error.strerror}. "
            "Add the key there, or set HOME or the SSH config's UserKnownHostsFile to a place that you can write"
        ) from None
