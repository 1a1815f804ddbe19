"""The `edgesdk board` commands. None needs a bundle."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from edgesdk.base.errors import BoardError, InputError
from edgesdk.commands.project.boards import BoardNames, Directory
from edgesdk.config import ConfigLike
from edgesdk.config.boards import VIRTUAL
from edgesdk.deploy.boards.board import Board
from edgesdk.deploy.boards.fleet import on_each, raising_if_alone
from edgesdk.deploy.boards.probe import probe_hardware, probe_software
from edgesdk.deploy.boards.user_boards import checked_settings, save_user_board
from edgesdk.deploy.releases.installed import list_releases, remove_releases, roll_back
from edgesdk.deploy.ssh.endpoint import find_endpoint
from edgesdk.deploy.ssh.hostkeys import forget_host_key
from edgesdk.documents.boards import (
    BoardCheck,
    BoardRow,
    Boards,
    BoardStatus,
    ForgottenKey,
    ListedBoard,
    Outcome,
    Removal,
    Rollback,
    SavedBoard,
)

_Row = TypeVar("_Row", bound=BoardRow)


def add_board(name: str, address: str, *, config: ConfigLike = None, **settings: Any) -> SavedBoard:
    """Saves a board for all of this user's projects. `settings` are those of a board in a config."""
    parsed = checked_settings(name, address).model_dump(exclude_defaults=True)
    board = checked_settings(name, parsed | {key: value for key, value in settings.items() if value})
    if taken := Directory.without_bundle(config).entries.get(name):
        raise InputError(f"there is a board called {name} already, in {taken.source or 'the config'}")
    return {"board": name, "file": str(save_user_board(name, board))}


def list_boards(*, config: ConfigLike = None) -> Boards[ListedBoard]:
    """The project's and the user's boards. Nothing is contacted."""
    boards = [
        {"board": name, **entry.settings.model_dump(mode="json"), "file": entry.source and str(entry.source)}
        for name, entry in Directory.without_bundle(config).entries.items()
    ]
    return {"boards": cast(list[ListedBoard], boards)}


def remove_board(name: str, *, config: ConfigLike = None) -> SavedBoard:
    """Takes a board out of the user's list. The board itself is not touched."""
    entry = Directory.without_bundle(config).entries.get(name)
    if entry is None:
        raise InputError(f"{name!r} is not one of your boards. To remove a model from a board, give --model")
    if not (entry.is_users and entry.source):
        raise InputError(
            f"{name} is in {entry.source or 'the config'}, which edgesdk does not edit. "
            "To remove a model from the board, give --model"
        )
    entry.source.unlink()
    return {"board": name, "file": str(entry.source)}


def check_board(board: BoardNames, *, config: ConfigLike = None) -> Outcome[BoardCheck]:
    """Reports the CPU, features, cores, memory, disk, Python and GPU, and any `problem` that would stop a deploy."""

    def check(board: Board) -> BoardCheck:
        hardware = probe_hardware(board)
        verdict: BoardRow = {"passed": False, "exit_status": BoardError.exit_status} if hardware["problem"] else {}
        return {**hardware, **probe_software(board), **verdict}

    return _on_each(board, Directory.without_bundle(config), check)


def board_status(board: BoardNames, *, config: ConfigLike = None) -> Outcome[BoardStatus]:
    """Lists each model's releases, newest first."""

    def status(board: Board) -> BoardStatus:
        return {"releases": list_releases(board)}

    return _on_each(board, Directory.without_bundle(config), status)


def rollback(board: BoardNames, model: str | None = None, *, config: ConfigLike = None) -> Outcome[Rollback]:
    """Makes the release before the live one live. The default model is the project's, else the board's only one."""
    directory = Directory.without_bundle(config)
    if model is None and (found := directory.config) and (found.name or found.model):
        model = found.bundle_name

    def go_back(board: Board) -> Rollback:
        target = roll_back(board, model or _only_model(board))
        return {"model": target["model"], "release": target["release"]}

    return _on_each(board, directory, go_back)


def remove_model(board: BoardNames, model: str, *, old: bool = False, config: ConfigLike = None) -> Outcome[Removal]:
    """Deletes a model from the board. With `old`, only its releases that are not live."""

    def remove(board: Board) -> Removal:
        return {"model": model, "removed": [each["release"] for each in remove_releases(board, model, keep_live=old)]}

    return _on_each(board, Directory.without_bundle(config), remove)


def forget_board(board: BoardNames, *, config: ConfigLike = None) -> Boards[ForgottenKey]:
    """Forgets a board's host key, so that a reflashed board's new one is accepted."""
    results: list[ForgottenKey] = []
    for found in Directory.without_bundle(config).find(board):
        if found.name == VIRTUAL:
            raise InputError("the virtual board has no host key to forget")
        endpoint = find_endpoint(found.settings, found.name)
        files = forget_host_key(endpoint)
        results.append({"board": found.name, "host": endpoint.key_name, "files": list(map(str, files))})
    return {"boards": results}


def _on_each(names: BoardNames, directory: Directory, job: Callable[[Board], _Row]) -> Outcome[_Row]:
    return raising_if_alone(on_each(directory.find(names), job))


def _only_model(board: Board) -> str:
    models = sorted({release["model"] for release in list_releases(board)})
    if len(models) != 1:
        raise InputError(f"name the model with --model; {board.name} has {', '.join(models) or 'none'}")
    return models[0]
