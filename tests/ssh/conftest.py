"""A real sshd on each node of the Slurm lab. Each host has a home of its own."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import Cluster, wait_until

SHELLS = {"login": "/bin/bash", "node1": "/bin/bash", "node2": "/bin/tcsh", "node3": "/bin/sh"}
FOREIGN_PORT = 2222

CLIENT_CONFIG = """
Host foreign
    HostName node3
    Port {foreign_port}
Host unplugged
    HostName node3
    Port 1
Host stranger
    HostName node3
    User nobody
Host *
    IdentityFile {keys}/user
    IdentitiesOnly yes
    HostKeyAlias lab
    RequestTTY force
"""
SERVER_CONFIG = """
HostKey {keys}/host
AuthorizedKeysFile {keys}/user.pub
AllowUsers root
StrictModes no
PidFile none
"""


class SshHosts:
    """The hosts. Prefix runs a command on the one that the user is on."""

    def __init__(self, lab, directory):
        self.lab, self.dir, self.prefix = lab, directory, lab.on("login")

    def home(self, host):
        return self.dir / host

    def files(self, host):
        """What sortie has left in a host's home."""
        return [path for path in (self.home(host) / ".cache").rglob("*") if path.is_file()]

    def site(self, hosts, **keys):
        pool = {"provider": "ssh", "hosts": hosts, "cpus": 1, "poll": "1s", **keys}
        Path("site.yaml").write_text(json.dumps({"pools": {"hosts": pool}}))
        return ["--site", "site.yaml"]

    def shell(self, host, text):
        subprocess.run([*self.lab.on(host), "sh", "-ec", text], check=True)

    def give_account(self, host):
        """ssh and sshd take the home and the shell from the password file, not from $HOME."""
        self.home(host).mkdir()
        others = Path("/etc/passwd").read_text().splitlines(keepends=True)
        passwd = self.dir / f"{host}.passwd"
        passwd.write_text(
            f"root:*:0:0::{self.home(host)}:{SHELLS[host]}\n"
            + "".join(line for line in others if not line.startswith("root:"))
        )
        self.shell(host, f"mount -n --bind {passwd} /etc/passwd")

    def start_sshd(self, host, *options):
        log = self.dir / f"{host}.log"
        command = ["/usr/sbin/sshd", "-f", str(self.dir / "sshd_config"), "-E", str(log), *options]
        before = log.read_text().count("listening on 0.0.0.0") if log.exists() else 0
        self.shell(host, f"mkdir -p /run/sshd; {shlex.join(command)}")
        wait_until(lambda: log.read_text().count("listening on 0.0.0.0") > before)


@pytest.fixture(scope="module")
def ssh_hosts(lab, tmp_path_factory):
    keys = tmp_path_factory.mktemp("hosts")
    made = SshHosts(lab, keys)
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", keys / name], check=True)
    (keys / "sshd_config").write_text(SERVER_CONFIG.format(keys=keys))
    for host in SHELLS:
        made.give_account(host)
    (made.home("node2") / ".tcshrc").write_text("echo Welcome\n")
    for node in ("node1", "node2", "node3"):
        made.start_sshd(node)

    (keys / "uname").write_text("#!/bin/sh\necho aarch64\n")
    (keys / "uname").chmod(0o755)
    made.start_sshd("node3", "-p", str(FOREIGN_PORT), "-o", f"SetEnv=PATH={keys}:{os.defpath}")

    ssh = made.home("login") / ".ssh"
    ssh.mkdir()
    (ssh / "config").write_text(CLIENT_CONFIG.format(keys=keys, foreign_port=FOREIGN_PORT))
    (ssh / "known_hosts").write_text("lab " + (keys / "host.pub").read_text())
    yield made
    shutil.rmtree(keys)


@pytest.fixture
def standing(ssh_hosts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cluster = Cluster(tmp_path / "cluster", ssh_hosts.prefix)
    yield cluster
    cluster.close()
