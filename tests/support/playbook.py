"""Runs the example Ansible playbook against test boards."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from support import needs

PLAYBOOK = Path(__file__).parents[2] / "examples" / "fleet" / "rollout.yml"


def roll_out(archive, machines, **variables):
    """For each of the machines, by name, the counts in Ansible's recap, such as `changed` and `failed`."""
    needs.module("ansible")
    needs.program("ssh", "openssh-client")
    folder = archive.parent
    keys = {"host": "host", "port": "port", "user": "user", "identity_file": "ssh_private_key_file"}
    hosts = {
        name: {f"ansible_{theirs}": machine.settings[ours] for ours, theirs in keys.items() if ours in machine.settings}
        | {"ansible_remote_tmp": f"{machine.settings.get('folder', '~')}/.ansible"}
        for name, machine in machines.items()
    }
    (folder / "inventory.json").write_text(json.dumps({"boards": {"hosts": hosts}}))
    # ssh finds its home folder without HOME, and a shared connection would outlive the test.
    ssh = f"-F none -o UserKnownHostsFile={folder}/known_hosts -o StrictHostKeyChecking=accept-new -o ControlPath=none"
    command = [sys.executable, "-m", "ansible", "playbook", "-i", folder / "inventory.json", PLAYBOOK]
    done = subprocess.run(
        [*command, "-e", json.dumps({"release": str(archive), **variables})],
        env=os.environ | {"ANSIBLE_SSH_ARGS": ssh, "ANSIBLE_NOCOLOR": "1", "LC_ALL": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    print(done.stdout, done.stderr)
    recap = re.findall(r"^(\S+) +: (ok=.*)", done.stdout, re.MULTILINE)
    return {name: {key: int(count) for key, count in re.findall(r"(\w+)=(\d+)", line)} for name, line in recap}
