"""Small things to do with tensors, the same on every device."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor


def tensor_from(name: str, data: Any) -> Tensor:
    """A tensor where it is, and anything else on the CPU, whatever the default device."""
    if isinstance(data, Tensor):
        return data.detach()
    if np.ma.is_masked(data):
        raise ValueError(f"{name} has masked entries; drop them or fill them in")
    # torch takes neither pandas' labels nor its read-only arrays.
    array = np.require(data, requirements=["C", "W", "E"])
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} has dtype {array.dtype}, but must hold real numbers")
    return torch.from_numpy(array)


def untracked(tensor: Tensor) -> Tensor:
    """With no history and, outside inference mode, fit to be saved for a backward pass."""
    return tensor.clone() if tensor.is_inference() else tensor.detach()


def blocks(count: int, width: int, elements: int) -> Iterator[slice]:
    """Cuts `count` rows of that width into runs of about that many elements."""
    step = max(elements // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, count, step))


def add_rows(totals: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """`totals[rows] += values` for rows that repeat, in an order that is the same in every run."""
    if totals.is_cpu:
        return totals.index_add_(0, rows, values)
    return totals.index_put_((rows,), values, accumulate=True)  # sorts, where index_add_ is atomic


def take_rows(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, in the quickest way whose gradient is the same in every run."""
    if not table.is_cpu:
        return table[rows]  # there index_select's backward pass is atomic
    if table.is_contiguous() or table.dim() != 2:
        return table.index_select(0, rows)
    return table.t().index_select(1, rows).t()


def to_the_end(write: Callable[[], object]) -> None:
    """If Ctrl-C cuts `write` short, it is done again first. So it must only overwrite."""
    try:
        write()
    except KeyboardInterrupt:
        write()
        raise


def write_all(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    """In place, and all or none."""
    to_the_end(lambda: [t.detach().copy_(v) for t, v in zip(targets, values, strict=True)])
