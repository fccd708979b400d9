"""Joining the other processes of a `torchrun`."""

import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist


def join_group(device: str) -> None:
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    # torch 2.10's Gloo announces itself on standard output, which would spoil --json.
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        # A process may wait for the whole of another's fit. If one dies, torchrun ends them all.
        dist.init_process_group("nccl" if device == "cuda" else "gloo", timeout=timedelta(days=7))
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
