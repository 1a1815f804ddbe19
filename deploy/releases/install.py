"""Deploys a bundle to one board: probe, build for its CPU, upload what is missing, install."""

import logging
import secrets
import threading

from edgesdk.base.errors import InputError
from edgesdk.bundle import Bundle
from edgesdk.deploy.boards.board import Board
from edgesdk.deploy.boards.probe import probe_hardware
from edgesdk.deploy.boards.requirements import check_needs, choose_cpu
from edgesdk.deploy.releases.installed import live_release
from edgesdk.deploy.releases.release import Release, build_release
from edgesdk.deploy.releases.upload import uploaded
from edgesdk.documents.boards import Installation
from edgesdk.targets.cpus import Cpu

log = logging.getLogger(__name__)


class Deployment:
    """One bundle on its way to any number of boards, which share its builds."""

    def __init__(self, bundle: Bundle, project: str, *, replace: bool) -> None:
        self._bundle, self._project, self._replace = bundle, project, replace
        self._releases: dict[tuple[Cpu, str], Release] = {}
        self._building = threading.Lock()

    def to(self, board: Board) -> Installation:
        bundle, hardware = self._bundle, probe_hardware(board)
        cpu = choose_cpu(hardware, bundle.cpu)
        before, project = live_release(board, bundle.name), self._project
        if before and before["project"] not in ("", project) and not self._replace:
            if before["identity"] != bundle.identity:
                raise InputError(
                    f"{board.name} has another project's model called {bundle.name}. "
                    "Give --replace to replace it, or set another `name` in the config"
                )
            project = before["project"]  # The very same model replaces nothing, and stays its owner's.
        if cpu != bundle.cpu:
            log.info("%s: the bundle is for %s; building for the board's %s", board.name, bundle.cpu.title, cpu.title)
        release = self._release(cpu, project)
        check_needs(board, hardware, release.manifest)

        token, sent = secrets.token_hex(4), list[str]()
        options = ["--keep", str(board.settings.keep), "--python", board.python, *["--replace"] * self._replace]

        def install() -> str:
            with uploaded(board, release, bundle.name, token, options) as upload:
                sent.extend(upload.sent)
                log.debug("%s: sent %s; checking", board.name, ", ".join(upload.sent) or "nothing")
                return upload.install()

        name, path = board.shell.retrying(install).splitlines()[-1].split(" is live at ", 1)
        return {
            "status": "unchanged" if before and before["release"] == name else "installed",
            "release": name,
            "path": path,
            "cpu": cpu.name,
            "rebuilt": cpu != bundle.cpu,
            "uploaded": sorted(set(sent)),
            "uploaded_bytes": sum(len(release.files[file]) for file in sent),
        }

    def _release(self, cpu: Cpu, project: str) -> Release:
        with self._building:
            if (cpu, project) not in self._releases:
                self._releases[cpu, project] = build_release(self._bundle, cpu, project)
            return self._releases[cpu, project]
