"""A real OpenSSH server on loopback, and an `ssh` on PATH whose config calls it `lab`."""

import contextlib
import os
import shlex
import socket
import subprocess
import time
from pathlib import Path

from support.programs import needs


def wait_until(condition, seconds=120):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.05)
    return found


@contextlib.contextmanager
def ssh_host(folder, environment):
    """`environment` is what commands on the host see."""
    sshd, ssh = needs("sshd"), needs("ssh")
    (folder / "bin").mkdir(parents=True)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # sshd insists on it when it runs as root
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    exports = " ".join(shlex.quote(f"{name}={value}") for name, value in environment.items())
    (folder / "login").write_text(
        f'echo Welcome to the lab\nexport {exports}\neval "$SSH_ORIGINAL_COMMAND"\n'
    )
    (folder / "sshd_config").write_text(
        f'ListenAddress 127.0.0.1:{port}\nHostKey "{folder}/host"\nAuthorizedKeysFile "{folder}/user.pub"\n'
        f"PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
        f"ForceCommand sh '{folder}/login'\n"
    )
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f'Host lab\nHostName 127.0.0.1\nPort {port}\nIdentityFile "{folder}/user"\nIdentitiesOnly yes\n'
        f'IdentityAgent none\nUserKnownHostsFile "{folder}/known_hosts"\nKexAlgorithms curve25519-sha256\n'
    )
    wrapper = folder / "bin" / "ssh"
    wrapper.write_text(
        f"#!/bin/sh\necho $$ > '{folder}/client.pid'\nexec {ssh} -F '{folder}/ssh_config' \"$@\"\n"
    )
    wrapper.chmod(0o755)
    log = folder / "sshd.log"
    log.touch()
    with subprocess.Popen([sshd, "-D", "-f", folder / "sshd_config", "-E", log]) as server:
        try:
            wait_until(lambda: "Server listening" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            yield Host(folder, server)
        finally:
            server.terminate()


class Host:
    def __init__(self, folder, server):
        self.folder, self.server = folder, server
        self.env = {"PATH": os.pathsep.join([str(folder / "bin"), os.environ["PATH"]])}

    @property
    def last_client(self):
        """The process id of the `ssh` that was started last."""
        return int((self.folder / "client.pid").read_text())
