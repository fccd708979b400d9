"""Saved models and checkpoints: safetensors files, which load without running code.

docs/files.md describes the format.
"""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from shallow_ext.files.atomic import PathLike, replacing

FORMAT = 4
_CHECKSUM = "shallow_ext.sha256"  # of the whole file, with zeros in its own place
_BLANK = b"0" * 64
_CHECKSUM_ENTRY = re.compile(rb'"shallow_ext\.sha256":"(.{64})', re.DOTALL)
_MOST_HEADER_BYTES = 2**20
_SETTINGS = "settings.json"  # a tensor of bytes, since safetensors limits the size of its header


class Saved(NamedTuple):
    kind: str
    settings: dict[str, Any]
    tensors: dict[str, Tensor]


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `prefixed`."""
    start = f"{prefix}."
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}


def save(path: PathLike, saved: Saved) -> None:
    tensors = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in saved.tensors.items()
    }
    text = json.dumps(saved.settings).encode()
    tensors[_SETTINGS] = torch.frombuffer(bytearray(text), dtype=torch.uint8)
    header = {"shallow_ext.kind": saved.kind, "shallow_ext.format": str(FORMAT)}
    data = memoryview(safetensors.torch.save(tensors, header | {_CHECKSUM: _BLANK.decode()}))
    entry = _CHECKSUM_ENTRY.search(data)
    assert entry
    with replacing(path) as file:
        file.write(data[: entry.start(1)])
        file.write(hashlib.sha256(data).hexdigest().encode())
        file.write(data[entry.end(1) :])


def _verify(path: PathLike) -> bool:
    """Raises if the checksum is wrong, and is False if there is none. It precedes all parsing."""
    with open(path, "rb") as file:
        start = file.read(_MOST_HEADER_BYTES)
        header_end = min(8 + int.from_bytes(start[:8], "little"), len(start))
        if not (entry := _CHECKSUM_ENTRY.search(start, 0, header_end)):
            return False
        state = hashlib.sha256(start[: entry.start(1)] + _BLANK + start[entry.end(1) :])
        while piece := file.read(2**20):
            state.update(piece)
    if state.hexdigest().encode() != entry[1]:
        raise ValueError(f"{path} is damaged or truncated: its checksum does not match")
    return True


@contextlib.contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """Around code that rebuilds an object from a file: what does not fit is the file's fault."""
    try:
        yield
    except (LookupError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error


@contextlib.contextmanager
def _opened(path: PathLike) -> Iterator[tuple[str, Any]]:
    verified = _verify(path)
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata() or {}
            kind, version = header.get("shallow_ext.kind"), header.get("shallow_ext.format")
            if kind is None:
                raise ValueError(f"{path} is a safetensors file, but shallow_ext did not save it")
            if version not in [str(number) for number in range(1, FORMAT + 1)]:
                raise ValueError(
                    f"{path} has format {version}, but this shallow_ext reads up to format "
                    f"{FORMAT}; upgrade it"
                )
            if version != "1" and not verified:
                raise ValueError(f"{path} is damaged: it has lost its checksum")
            yield kind, file
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is damaged or truncated, or was not saved by shallow_ext ({error})"
        ) from error


def kind_of(path: PathLike) -> str:
    with _opened(path) as (kind, _):
        return kind


def load(path: PathLike, *kinds: str) -> Saved:
    """The contents of a file of one of these kinds, on the CPU."""
    with _opened(path) as (kind, file):
        if kind not in kinds:
            raise ValueError(f"{path} holds a saved {kind}, not a saved {' or '.join(kinds)}")
        # Copies: the file is mapped, and may be replaced or changed while these live.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    with blaming(path):
        return Saved(kind, json.loads(tensors.pop(_SETTINGS).numpy().tobytes()), tensors)
