"""Two releases of one small model, and SSH servers that look alike: OpenSSH here, and Dropbear on an Arm machine."""

import shlex
from contextlib import contextmanager

import pytest
import yaml

import edgesdk
from support.boards import Machine, arm_board, make_key, openssh_board
from support.command import edgesdk_command
from support.projects import small_net, write_project

# pat's password is "open sesame", and guest has none. Their login shell first reads ~/.login.
_HASH = "$6$edgesdk$reifCDtpP7RApOvjCzU8GF7sIFooPSQBxDbEdu9JHEsWR6up7J3zB7JLYl5rV.r7JHIQK5zRbIRlbfBnAO.9S0"
_ACCOUNTS = f"pat:{_HASH}:4242:4242::/home/pat:/home/shell\nguest::4243:4243::/home/guest:/home/shell\n"
_SHELL = '#!/bin/sh\n[ ! -f "$HOME/.login" ] || . "$HOME/.login"\nexec /bin/sh "$@"\n'
_SET_UP = f"""
printf %s {shlex.quote(_ACCOUNTS)} >>/etc/passwd
printf %s {shlex.quote(_SHELL)} >/home/shell
chmod 755 /home/shell
"""


@pytest.fixture(scope="session")
def bundles(tmp_path_factory):
    """Three bundles called `model`, with different weights."""
    configs = [write_project(tmp_path_factory.mktemp("source"), small_net(seed=seed)) for seed in range(3)]
    return [edgesdk.compile(config) for config in configs]


class Site:
    """A project folder whose board `evm` gets one of the bundles."""

    def __init__(self, folder, bundles):
        self.folder, self.bundles, self.version = folder, bundles, 0
        self.inputs = bundles[0].path.parents[1] / "inputs.npy"
        folder.mkdir()

    def configure(self, **keys):
        (self.folder / "edgesdk.yaml").write_text(yaml.safe_dump(keys))
        return self

    def use(self, machine, **settings):
        return self.configure(boards={"evm": machine.settings | settings})

    def command(self, *arguments, expect=0):
        return edgesdk_command(*arguments, cwd=self.folder, expect=expect)

    def on_board(self, *arguments, version=None, board="evm", expect=0):
        """A command that takes a bundle: by default the one last named."""
        self.version = self.version if version is None else version
        return self.command(*arguments, "--board", board, "--bundle", self.bundles[self.version].path, expect=expect)

    def deploy(self, version, *arguments, **options):
        return self.on_board("deploy", *arguments, version=version, **options)

    def releases(self):
        return self.command("board", "status", "evm", "--json").json["boards"][0]["releases"]

    def live(self, machine):
        """Which bundle is live, once the board has checked its files and run its samples."""
        (live,) = (release for release in self.releases() if release["live"])
        machine.run(f"{shlex.quote(live['path'])}/../../current/runner selftest")
        return [bundle.identity for bundle in self.bundles].index(live["identity"])


@pytest.fixture
def site(tmp_path, bundles):
    return Site(tmp_path / "project", bundles)


@pytest.fixture(scope="session")
def _local(tmp_path_factory):
    with openssh_board(tmp_path_factory.mktemp("openssh")) as machine:
        yield machine


@pytest.fixture
def local(_local, tmp_path):
    """OpenSSH as this user, with an install folder of the test's own: tmp_path/disk."""
    return Machine(_local.settings | {"folder": str(tmp_path / "disk")}, _local.folder)


@contextmanager
def _openssh_with_accounts(folder, *more):
    mounts = """
    mount -t tmpfs -o mode=755 home /home
    sed 's|^root:.*|root:*:0:0::/home:/bin/sh|' /etc/passwd >/home/passwd
    mount --bind /home/passwd /etc/passwd
    """
    options = ("PasswordAuthentication yes", "PermitEmptyPasswords yes", "PermitRootLogin prohibit-password")
    keys = f"AuthorizedKeysFile .ssh/authorized_keys {folder}/id.pub"
    with openssh_board(folder, *more, *options, keys, "SetEnv TEST=1", mounts=mounts + _SET_UP) as machine:
        yield machine


@pytest.fixture
def pam(tmp_path):
    """OpenSSH that takes pat's password only as the answer to a question."""
    options = ("UsePAM yes", "KbdInteractiveAuthentication yes", "PasswordAuthentication no", "PermitEmptyPasswords no")
    with _openssh_with_accounts(tmp_path / "pam", *options) as machine:
        yield Machine(machine.settings | {"user": "pat", "identity_file": None}, machine.folder)


@contextmanager
def _dropbear_with_accounts(folder):
    with arm_board(folder, "cortex-a53") as machine:
        machine.run(f"mkdir -p /home; printf '/bin/sh\\n/home/shell\\n' >/etc/shells; {_SET_UP}")
        yield machine


@pytest.fixture(scope="session", params=["openssh", pytest.param("dropbear", marks=pytest.mark.slow)])
def _server(request, tmp_path_factory):
    start = {"openssh": _openssh_with_accounts, "dropbear": _dropbear_with_accounts}[request.param]
    folder = tmp_path_factory.mktemp(request.param)
    make_key(folder / "pat")
    with start(folder) as machine:
        yield machine


@pytest.fixture
def root(_server):
    """The server's root, who may mount things on /home/disk. The other accounts start each test empty."""
    _server.run(
        """
        umount /proc/meminfo 2>/dev/null; umount -l /home/disk 2>/dev/null
        rm -rf /home/pat /home/guest /home/disk; mkdir -p /home/pat/.ssh /home/guest /home/disk
        cat >/home/pat/.ssh/authorized_keys; chown -R 4242 /home/pat; chown 4243 /home/guest
        """,
        (_server.folder / "pat.pub").read_bytes(),
    )
    return _server


@pytest.fixture
def pat(root):
    """An ordinary user on the same server, who has a key."""
    return Machine(root.settings | {"user": "pat", "identity_file": str(root.folder / "pat")}, root.folder)
