import os
import socket
import subprocess
import sys


def torchrun(*arguments):
    """Runs two processes that talk over the loopback device, and returns what they print."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [*launcher, *address, *arguments]
    return subprocess.check_output(command, env=os.environ | loopback, timeout=180)
