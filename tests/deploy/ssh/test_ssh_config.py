"""An SSH config leads edgesdk to the machine, and the host key, that it leads `ssh` to."""

import shutil
import subprocess
from contextlib import closing

import pytest

from edgesdk.base.errors import BoardError, InputError
from edgesdk.config.boards import BoardSettings
from edgesdk.deploy.boards.board import Board
from edgesdk.deploy.ssh.endpoint import find_endpoint
from edgesdk.deploy.ssh.openssh import host_config
from support import needs
from support.boards import LOOPBACK, openssh_board

# Whatever a case leaves open, every name is loopback and no file is the user's.
DEFAULTS = """
Host gate
  Port {gate}
Host *
  HostName 127.0.0.1
  Port {wrong}
  IdentityFile {key}
  IdentitiesOnly yes
  UserKnownHostsFile {home}/.ssh/known_hosts
  GlobalKnownHostsFile none
  StrictHostKeyChecking accept-new
  BatchMode yes
"""
WHICH_PORT = "echo ${SSH_CONNECTION##* }"


class Lab:
    """Three servers that take the same key, and a config for reaching them."""

    def __init__(self, machines, home):
        self.machines, self.home, self.config = machines, home, home / ".ssh" / "config"
        self.ssh = [str(needs.program("ssh", "openssh-client")), "-F", str(self.config)]
        self.facts = {name: machine.port for name, machine in machines.items()}
        self.facts |= {"home": home, "key": machines["right"].folder / "id", "ssh": " ".join([*self.ssh, "-q"])}

    def configure(self, text, included=""):
        self.config.write_text((text + DEFAULTS).format(**self.facts))
        (self.home / ".ssh" / "included").write_text(included.format(**self.facts))

    def by_ssh(self, host):
        return subprocess.run([*self.ssh, host, WHICH_PORT], capture_output=True, text=True, check=False, input="")

    def by_edgesdk(self, host):
        with closing(Board.over_ssh(host, BoardSettings(host=host)).shell) as shell:
            return shell.run(WHICH_PORT)

    def route(self, reach, host):
        """The port that answered, and how often each server was logged in to on the way."""
        before = self._logins()
        port = int(reach(host))
        return port, {name: count - before[name] for name, count in self._logins().items()}

    def _logins(self):
        return {name: (each.folder / "log").read_text().count("Accepted ") for name, each in self.machines.items()}


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    keys = f"AuthorizedKeysFile {folder}/right/id.pub"
    with (
        openssh_board(folder / "right") as right,
        openssh_board(folder / "wrong", keys) as wrong,
        openssh_board(folder / "gate", keys) as gate,
    ):
        yield {"right": right, "wrong": wrong, "gate": gate}


@pytest.fixture
def lab(machines, home):
    return Lab(machines, home)


ROUTES = {
    "Match in capitals": ("Match Host other\n Port {wrong}\nMatch Host evm\n Port {right}", ""),
    "Match after HostName": ("Host evm\n HostName 127.0.0.1\nMatch host 127.0.0.1\n Port {right}", ""),
    "Match exec": ("Match exec false\n Port {wrong}\nMatch exec true\n Port {right}", ""),
    "Include under another Host": ("Host other\n Include included\nHost evm\n Port {right}", "Host evm\n Port {wrong}"),
    "Include under its Host": ("Host evm\n Include included", "Port {right}"),
    "ProxyJump first": ("Host evm\n Port {right}\n ProxyJump gate\n ProxyCommand {ssh} -W %h:{wrong} gate", ""),
    "ProxyCommand first": ("Host evm\n ProxyCommand {ssh} -W %h:{right} gate\n ProxyJump other", ""),
    "ProxyJump none": ("Host evm\n Port {right}\n ProxyJump none\nHost evm\n ProxyJump other", ""),
    "%%": ("Host evm\n ProxyCommand {ssh} -W %h:$(printf %%d%%.0s {right} %%p) gate", ""),
    "a chain": ("Host evm\n Port {right}\n ProxyJump gate,ssh://hop:{gate}\nHost hop\n ProxyJump other", ""),
    "a jump's own jump": ("Host evm\n Port {right}\n ProxyJump hop\nHost hop\n Port {gate}\n ProxyJump gate", ""),
    "tokens in a jump": ("Host evm\n Port {right}\n ProxyJump %r@%n-gate\nHost evm-gate\n Port {gate}", ""),
}


@pytest.mark.parametrize("case", ROUTES)
def test_the_route_is_that_of_ssh(lab, case):
    lab.configure(*ROUTES[case])
    port, logins = lab.route(lab.by_edgesdk, "evm")
    assert (port, logins["wrong"]) == (lab.facts["right"], 0)
    assert (port, logins) == lab.route(lambda host: lab.by_ssh(host).stdout, "evm")


def test_match_localnetwork_is_followed_or_refused_as_by_ssh(lab):
    lab.configure("Match localnetwork 203.0.113.77/32\n Port {wrong}\nHost evm\n Port {right}")
    if lab.by_ssh("evm").returncode:  # OpenSSH before 9.4
        with pytest.raises(InputError, match="localnetwork"):
            lab.by_edgesdk("evm")
    else:
        assert int(lab.by_edgesdk("evm")) == lab.facts["right"]


@pytest.mark.parametrize(
    "options",
    [
        "UserKnownHostsFile {home}/keys_%h_%p",
        "UserKnownHostsFile ${{HOME}}/100%%_%C",
        'UserKnownHostsFile "{home}/my keys" {home}/more',
        "HashKnownHosts yes\n HostKeyAlias Lab-EVM",
    ],
)
def test_a_key_that_ssh_remembered_is_known_and_its_change_refused(lab, options):
    route = "Host evm\n ProxyCommand {ssh} -W %h:{PORT} gate\n " + options
    lab.configure(route.replace("PORT", "right"))
    assert lab.by_ssh("evm").returncode == 0
    lab.configure(route.replace("PORT", "wrong"))
    assert "HAS CHANGED" in lab.by_ssh("evm").stderr
    with pytest.raises(BoardError, match="has changed"):
        lab.by_edgesdk("evm")
    lab.configure(route.replace("PORT", "right") + "\n StrictHostKeyChecking yes")
    assert int(lab.by_edgesdk("evm")) == lab.facts["right"]


def test_a_key_that_cannot_be_remembered_is_refused(lab):
    lab.configure("Host evm\n Port {right}\n UserKnownHostsFile {home}/.ssh/config/keys")
    with pytest.raises(BoardError, match="cannot remember the host key"):
        lab.by_edgesdk("evm")


def test_keys_from_a_command(lab):
    key = (lab.machines["right"].folder / "host_key.pub").read_text().strip()
    text = f'Host evm\n Port {{PORT}}\n KnownHostsCommand /bin/echo %H "{key}"'
    lab.configure(text.replace("PORT", "right") + "\n StrictHostKeyChecking yes")
    assert int(lab.by_edgesdk("evm")) == int(lab.by_ssh("evm").stdout)
    lab.configure(text.replace("PORT", "wrong"))
    assert "HAS CHANGED" in lab.by_ssh("evm").stderr
    with pytest.raises(BoardError, match="has changed"):
        lab.by_edgesdk("evm")


@pytest.mark.parametrize("binary", [False, True])
def test_revoked_host_keys(lab, binary):
    key, listed = lab.machines["wrong"].folder / "host_key.pub", lab.home / "revoked"
    subprocess.run(["ssh-keygen", "-q", "-k", "-f", listed, key] if binary else ["cp", key, listed], check=True)
    lab.configure("RevokedHostKeys {home}/revoked\nHost evm\n Port {right}")
    assert int(lab.by_edgesdk("evm")) == int(lab.by_ssh("evm").stdout)
    assert "revoked" in lab.by_ssh("other").stderr
    with pytest.raises(BoardError, match="is revoked"):
        lab.by_edgesdk("other")


def test_bind_address(lab):
    lab.configure("Host evm\n Port {right}\n BindAddress 127.0.0.9")
    lab.by_edgesdk("evm")
    assert "from 127.0.0.9 " in (lab.machines["right"].folder / "log").read_text()


@pytest.mark.parametrize(
    ("option", "works", "fails", "message"),
    [("BindInterface", "lo", "absent0", "binds to absent0"), ("AddressFamily", "inet", "inet6", "cannot reach")],
)
def test_the_interface_and_the_family(lab, option, works, fails, message):
    lab.configure(f"Host evm\n {option} {works}\nHost *\n {option} {fails}\n Port {{right}}")
    assert int(lab.by_edgesdk("evm")) == lab.facts["right"]
    assert lab.by_ssh("other").returncode
    with pytest.raises(BoardError, match=message):
        lab.by_edgesdk("other")


def test_tokens_in_an_identity_file(lab, monkeypatch):
    monkeypatch.setenv("LAB", "lab")
    shutil.copy(lab.facts["key"], lab.home / f"lab 100%_{LOOPBACK}_evm")
    lab.facts["key"] = f'"{lab.home}/${{LAB}} 100%%_%h_%n"'
    lab.configure("Host evm\n Port {right}")
    assert int(lab.by_edgesdk("evm")) == int(lab.by_ssh("evm").stdout) == lab.facts["right"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Host evm\n Prot 22", "line 2: Bad configuration option: prot"),
        ("Host evm\n ProxyJump hop\nHost hop\n ProxyJump evm", "leads back to itself"),
        ("Host evm\n ProxyJump -v,gate", "(?i)jump|invalid"),
        ("Host evm\n ProxyCommand true %z", "unknown token %z"),
        ("Host evm\n ProxyCommand true\n ProxyUseFdpass yes", "ProxyUseFdpass"),
    ],
)
def test_a_config_that_cannot_be_followed_is_an_error(lab, text, message):
    lab.configure(text)
    with pytest.raises(InputError, match=message):
        find_endpoint(BoardSettings(host="evm"), "evm")


def test_aliases(home, site):
    (home / ".ssh" / "config").write_text("Host a-*\n Port 1\nMatch host b\n HostName 127.0.0.1\nHost *\n User pat")
    assert [host_config(name).is_alias for name in ("a-1", "b", "c", "C")] == [True, True, False, False]
    assert "no board called '-V'" in site.command("board", "status", "--board=-V", expect=2).stderr


def test_another_home_without_a_config_still_has_the_accounts_host_keys(home, monkeypatch):
    """The account's own config is kept out of it by a PATH without `ssh`."""
    account = home / "account"
    for module in ("openssh", "endpoint"):
        monkeypatch.setattr(f"edgesdk.deploy.ssh.{module}.account_home", lambda: account)
    monkeypatch.setenv("PATH", str(home))
    (home / ".ssh" / "config").unlink()
    endpoint = find_endpoint(BoardSettings(host=LOOPBACK), "evm")
    assert endpoint.known_hosts[0] == home / ".ssh/known_hosts" and account / ".ssh/known_hosts" in endpoint.known_hosts
    assert {home / ".ssh/id_rsa", account / ".ssh/id_rsa"} <= set(endpoint.identity_files)


def test_another_home_with_a_config_uses_no_file_of_the_accounts(home):
    endpoint = find_endpoint(BoardSettings(host=LOOPBACK), "evm")
    assert {path.parent for path in (*endpoint.known_hosts, *endpoint.identity_files)} == {home / ".ssh"}


def test_a_pc_without_ssh(local, site, home, monkeypatch):
    real_which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, *more: None if name == "ssh" else real_which(name, *more))
    site.use(local).command("board", "status", "evm")
    (home / ".ssh" / "config").write_text("Host *\n HostName 127.0.0.1\n")
    assert "Install openssh-client" in site.command("board", "status", "evm", expect=3).stderr
    site.command("board", "check", "virtual", "--config", site.inputs.with_name("edgesdk.yaml"))
