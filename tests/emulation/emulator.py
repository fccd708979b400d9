"""Sends argument structs to the emulation's server process (gpu/server.cpp)."""

import contextlib
import dataclasses
import os
import re
import struct
import subprocess
import tempfile
from typing import NamedTuple

import torch
from emulation import build

OPERATIONS = [
    "RbfForward",
    "RbfBackward",
    "RbfLinearForward",
    "RbfLinearBackward",
    "RbfBatchForward",
    "RbfBatchBackward",
    "RbfLinearDirectional",
    "Chain",
    "UnitChain",
    "VisibleDraw",
    "CatchUp",
    "Update",
    "fault",
]
SANITIZER_OPTIONS = {
    # Fibres change stacks behind AddressSanitizer's back, which these two checks cannot follow.
    "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
    "TSAN_OPTIONS": "halt_on_error=1:history_size=1",
}


class KernelFault(Exception):
    """The emulation or a sanitizer stopped the server. The message is its report."""


class Launch(NamedTuple):
    kernel: str  # with its template arguments
    blocks: int
    barriers: int


class Huge(NamedTuple):
    """An array of `count` elements, all zero except for its `tail`."""

    count: int
    tail: torch.Tensor


@dataclasses.dataclass
class Settings:
    multiprocessors: int = 2
    tensor_cores: bool = True
    most_blocks: int = 2**31  # a larger grid runs only its `last_blocks`
    last_blocks: int = 0
    seed: int = 0  # for the order in which threads run
    skipping: int = 1  # of far pairs: never, automatic or always
    misaligned: bool = False  # every array starts one element past a 16-byte boundary


def _bytes_of(tensor):
    return tensor.view(-1).view(torch.uint8).numpy()


def _kernel_names(program):
    """Function names by their distance from run_grid, which is how the server reports them."""
    symbols = re.findall(r"^(\w+) [tTW] (.+)$", build.run("nm", "-C", program), re.MULTILINE)
    origin = next(int(at, 16) for at, name in symbols if name.startswith("emulation::run_grid("))
    scopes = re.compile(r"^void |\w+::|\(anonymous namespace\)::| ")
    return {int(at, 16) - origin: scopes.sub("", name).split("(")[0] for at, name in symbols}


class Emulator:
    """One server. After each call, `launches` and `scratch_bytes` describe it."""

    def __init__(self, program):
        self.settings = Settings()
        self.launches = []
        self.scratch_bytes = 0
        self._program = program
        self._names = _kernel_names(program)
        self._process = None

    def call(self, operation, dtype, *fields):
        """Runs a struct from its fields in order. Tensors are contiguous, and updated in place."""
        settings = self.settings
        header = (OPERATIONS.index(operation), dtype.itemsize, settings.multiprocessors)
        header += (settings.tensor_cores, settings.most_blocks, settings.last_blocks, settings.seed)
        if self._process is None:
            self._start()
        self._process.stdin.write(b"".join(map(self._encode, (*header, *fields))))
        self._process.stdin.flush()

        self.scratch_bytes, count = struct.unpack("2q", self._receive(16))
        records = struct.iter_unpack("3q", self._receive(24 * count))
        self.launches = [Launch(self._names[kernel], *rest) for kernel, *rest in records]
        for field in fields:
            tensor = field.tail if isinstance(field, Huge) else field
            if isinstance(tensor, torch.Tensor) and tensor.numel():
                _bytes_of(tensor).data[:] = self._receive(tensor.nbytes)

    def worked(self, kernel):
        """Whether the last call launched this kernel, and it got as far as a barrier."""
        return any(launch.barriers for launch in self.launches if launch.kernel.startswith(kernel))

    def close(self):
        if self._process is not None:
            self._process.kill()
            with contextlib.suppress(BrokenPipeError), self._process, self._report:
                self._process = None

    def _start(self):
        self._report = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        self._process = subprocess.Popen(
            [self._program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._report,
            env=os.environ | SANITIZER_OPTIONS,
        )

    def _encode(self, field):
        if isinstance(field, int | float):
            return struct.pack("d" if isinstance(field, float) else "q", field)
        if isinstance(field, torch.Tensor):
            field = Huge(field.numel(), field)
        if field is None or field.count == 0:
            return struct.pack("q", -1)
        count, tail = field
        shift = self.settings.misaligned * tail.itemsize
        sizes = struct.pack("3q", tail.nbytes, shift, count * tail.itemsize - tail.nbytes)
        return sizes + _bytes_of(tail).tobytes()

    def _receive(self, size):
        data = self._process.stdout.read(size)
        if len(data) < size:
            status = self._process.wait()
            self._report.seek(0)
            report = self._report.read().decode(errors="replace")
            self.close()
            raise KernelFault(f"exit status {status}\n{report}")
        return data
