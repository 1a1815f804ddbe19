"""The releases that a board holds: listing them, rolling back and removing."""

import shlex

from edgesdk.base.errors import CheckError, InputError
from edgesdk.bundle import Bundle
from edgesdk.deploy.boards.board import SCRIPTS, Board, keyed_lines
from edgesdk.documents.boards import Installed


def list_releases(board: Board, model: str = "") -> list[Installed]:
    """One model's releases or every model's, newest first."""
    found = []
    for block in board.ask("releases.sh", board.folder, shlex.quote(model)).split("\n\n"):
        facts = {key: values[0] for key, values in keyed_lines(block).items()}
        if path := facts.get("release"):
            *_, name, _, release = path.split("/")
            found.append(
                Installed(
                    model=name,
                    release=release,
                    path=path,
                    live="live" in facts,
                    identity=facts.get("identity", ""),
                    project=facts.get("project", ""),
                    cpu=facts.get("cpu", ""),
                    python=facts.get("python") == "yes",
                )
            )
    return sorted(found, key=lambda each: (each["model"], -_number(each)))


def live_release(board: Board, model: str) -> Installed | None:
    return next((release for release in list_releases(board, model) if release["live"]), None)


def deployed_release(board: Board, bundle: Bundle) -> Installed:
    """The live release, which must be this bundle's."""
    live = live_release(board, bundle.name)
    fix = f"Run `edgesdk deploy --board {shlex.quote(board.name)}`"
    if live is None:
        raise CheckError(f"{bundle.name} is not deployed on {board.name}. {fix}")
    if live["identity"] != bundle.identity:
        raise CheckError(
            f"{board.name} holds another release of {bundle.name} (identity {live['identity'][:12] or 'unknown'}) than "
            f"the local bundle ({bundle.identity[:12]}). {fix}"
        )
    return live


def roll_back(board: Board, model: str) -> Installed:
    """Makes the release before the live one live, once it has passed its checks."""
    releases = list_releases(board, model)
    live = next((release for release in releases if release["live"]), None)
    if live is None:
        raise InputError(f"there is no model called {model} on {board.name}")
    target = next((release for release in releases if _number(release) < _number(live)), None)
    if target is None:
        raise InputError(f"{model} has no earlier release on {board.name} to go back to")
    # The target is named, so that a retry goes no further back.
    board.shell.retrying(lambda: _manage(board, "rollback", model, "--to", target["release"]))
    return target


def remove_releases(board: Board, model: str, *, keep_live: bool) -> list[Installed]:
    releases = list_releases(board, model)
    if not releases:
        raise InputError(f"there is no model called {model} on {board.name}")
    action = "prune" if keep_live else "remove"
    board.shell.retrying(lambda: list_releases(board, model) and _manage(board, action, model))
    return [release for release in releases if not (keep_live and release["live"])]


def _number(release: Installed) -> int:
    number = release["release"].partition("-")[0]
    return int(number) if number.isdecimal() else 0


def _manage(board: Board, action: str, model: str, *options: str) -> str:
    """Sends its own install.sh, since the board's copy may be what is damaged."""
    words = shlex.join([action, "--name", model, *options])
    command = f"exec sh -s -- {words} --folder {board.folder} --python {board.python}"
    return board.shell.run(command, (SCRIPTS / "install.sh").read_bytes(), patient=True)
