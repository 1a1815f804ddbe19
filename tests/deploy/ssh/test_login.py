"""Each way to log in, on OpenSSH and on Dropbear."""

import getpass
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import needs
from support.boards import make_key, wait_until

PASSWORD = "open sesame"


def status(site, board="evm", *options, expect=0):
    return site.command("board", "status", board, *options, expect=expect)


def authorize(root, public_key):
    root.run("cat >>/home/pat/.ssh/authorized_keys", public_key.encode())


def ssh_config(home, text):
    (home / ".ssh" / "config").write_text(text)


@pytest.fixture
def agent(monkeypatch):
    """Starts an ssh-agent, and gives a function that adds keys to it."""
    with tempfile.TemporaryDirectory() as folder:  # pytest's paths can be too long for a socket
        monkeypatch.setenv("SSH_AUTH_SOCK", f"{folder}/agent")
        command = [needs.program("ssh-agent", "openssh-client"), "-D", "-a", f"{folder}/agent"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            wait_until(Path(folder, "agent").exists)
            yield lambda *keys: subprocess.run(["ssh-add", "-q", *keys], check=True)
            process.terminate()


@pytest.fixture
def typed(monkeypatch):
    """Stands in for someone at a terminal, who types `answer`."""
    person = SimpleNamespace(answer="", questions=[])
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: True))
    monkeypatch.setattr(getpass, "getpass", lambda question: person.questions.append(question) or person.answer)
    monkeypatch.setattr("edgesdk.deploy.ssh.login._answers", {})
    return person


def test_an_account_without_a_password_needs_nothing(root, site):
    status(site, f"guest@127.0.0.1:{root.port}")


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
def test_default_keys(root, site, home, kind):
    authorize(root, make_key(home / ".ssh" / f"id_{kind}", kind))
    status(site, f"pat@127.0.0.1:{root.port}")


def test_the_agent(root, site, tmp_path, agent):
    make_key(tmp_path / "stranger")
    agent(tmp_path / "stranger", root.folder / "pat")
    status(site, f"pat@127.0.0.1:{root.port}")


def test_the_agent_that_the_ssh_config_names(root, site, home, agent, monkeypatch):
    agent(root.folder / "pat")
    address, path = f"pat@127.0.0.1:{root.port}", os.environ["SSH_AUTH_SOCK"]
    ssh_config(home, "IdentityAgent none")
    status(site, address, expect=3)
    monkeypatch.setenv("SSH_AUTH_SOCK", f"{path}.gone")
    monkeypatch.setenv("LAB_AGENT", path)
    for setting in (path, "$LAB_AGENT"):
        ssh_config(home, f"IdentityAgent {setting}")
        status(site, address)


def test_an_encrypted_key(root, pat, site, tmp_path, monkeypatch):
    authorize(root, make_key(tmp_path / "locked", passphrase="hush hush"))
    site.use(pat, identity_file=str(tmp_path / "locked"))
    assert "EDGESDK_KEY_PASSPHRASE" in status(site, expect=3).stderr
    monkeypatch.setenv("EDGESDK_KEY_PASSPHRASE", "wrong")
    assert "wrong passphrase" in status(site, expect=3).stderr
    monkeypatch.setenv("EDGESDK_KEY_PASSPHRASE", "hush hush")
    status(site)


def test_a_passphrase_is_asked_for_once(root, pat, site, tmp_path, typed):
    authorize(root, make_key(tmp_path / "locked", passphrase="hush hush"))
    typed.answer = "hush hush"
    site.use(pat, identity_file=str(tmp_path / "locked"))
    status(site)
    status(site)
    assert typed.questions == [f"Passphrase for {tmp_path / 'locked'}: "]


def test_a_password_reaches_no_file_or_log(pat, site, home, monkeypatch):
    site.use(pat, identity_file=None)
    assert "EDGESDK_PASSWORD" in status(site, expect=3).stderr
    monkeypatch.setenv("EDGESDK_PASSWORD", f"not {PASSWORD}")
    refused = status(site, "evm", "-v", "--json", "--log-file", "all.log", expect=3)
    assert "refused the login" in refused.stderr
    monkeypatch.setenv("EDGESDK_PASSWORD", PASSWORD)
    accepted = site.deploy(0, "-v", "--json", "--log-file", "all.log")
    written = [path.read_text() for folder in (site.folder, home) for path in folder.rglob("*") if path.is_file()]
    assert PASSWORD not in "".join([refused.stdout, refused.stderr, accepted.stdout, accepted.stderr, *written])
    assert not pat.run(f"grep -rl '{PASSWORD}' ~ || true")


def test_a_password_from_the_prompt_or_the_boards_own_variable(pat, site, typed, monkeypatch):
    monkeypatch.setenv("LAB_PASSWORD", PASSWORD)
    status(site.use(pat, identity_file=None, password_env="LAB_PASSWORD"))
    assert not typed.questions
    typed.answer = PASSWORD
    status(site.use(pat, identity_file=None))
    assert typed.questions == [f"Password for pat@127.0.0.1:{pat.port}: "]


def test_keyboard_interactive(pam, site, monkeypatch):
    monkeypatch.setenv("EDGESDK_PASSWORD", PASSWORD)
    status(site.use(pam))
    assert "Accepted keyboard-interactive" in (pam.folder / "log").read_text()


def test_an_alias_in_an_included_file(root, site, home):
    ssh_config(home, "Include conf.d/*\nHost *\n  User nobody\n")
    (home / ".ssh" / "conf.d").mkdir()
    (home / ".ssh" / "conf.d" / "lab").write_text(
        f"Host bench-*  # the lab\n HostName 127.0.0.1\n Port {root.port}\n User pat\n IdentityFile {root.folder}/pat\n"
    )
    status(site, "bench-1")
    assert "no board called 'bank-1'" in status(site, "bank-1", expect=2).stderr


@pytest.mark.parametrize("proxy", ["ProxyJump gate", "ProxyJump gate,gate", "ProxyCommand {ssh} -W %h:%p gate"])
def test_proxies(root, local, site, home, proxy):
    ssh = f"{needs.program('ssh', 'openssh-client')} -q -F {home}/.ssh/config -o StrictHostKeyChecking=accept-new"
    ssh_config(
        home,
        f"""
        Host gate
          Port {local.port}
          IdentityFile {local.folder}/id
        Host inner
          Port {root.port}
          User pat
          IdentityFile {root.folder}/pat
          {proxy.format(ssh=ssh)}
        Host gate inner
          HostName 127.0.0.1
          UserKnownHostsFile {home}/.ssh/known_hosts
        """,
    )
    logins = (local.folder / "log").read_text().count("Accepted publickey")
    status(site, "inner")
    assert (local.folder / "log").read_text().count("Accepted publickey") == logins + proxy.count("gate")


def test_a_login_script_that_prints_banners(pat, site):
    pat.run("cat >~/.login", b"echo 'Welcome!'; printf 'needs nothing\\n\\nno newline'; echo 'last login' >&2")
    site.use(pat).deploy(0)
    assert "identical" in site.on_board("compare").stdout


def test_a_login_without_a_shell(pat, site):
    pat.run("cat >~/.login", b"echo 'This account is locked'; exit 1")
    assert "no working shell: This account is locked" in status(site.use(pat), expect=3).stderr


def test_a_login_script_that_hangs(pat, site):
    pat.run("cat >~/.login", b"cat >/dev/null; sleep 8")
    assert "no answer for 3 s" in status(site.use(pat, timeout=3), expect=3).stderr


def test_a_changed_host_key_is_refused_until_it_is_forgotten(pat, site, home, tmp_path):
    known_hosts, name = home / ".ssh" / "known_hosts", f"[127.0.0.1]:{pat.port}"
    known_hosts.unlink()
    assert "SHA256:" in status(site.use(pat)).stderr
    remembered = known_hosts.read_text()
    assert remembered.startswith(name) and not status(site).stderr

    old_key = make_key(tmp_path / "before_reflashing")
    known_hosts.write_text(f"other {old_key}{name} {old_key}")
    assert "run: edgesdk board forget evm" in site.deploy(0, expect=3).stderr
    site.command("board", "forget", "evm")
    assert not site.releases()
    assert known_hosts.read_text() == f"other {old_key}{remembered}"
