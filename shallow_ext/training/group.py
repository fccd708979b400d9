"""The processes that train together under torch.distributed, or one process alone."""

from collections.abc import Sequence
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


class ProcessGroup:
    def __init__(self, device: torch.device) -> None:
        self._device = device  # or NCCL would talk from the current GPU, which may be 0 for all
        joined = dist.is_available() and dist.is_initialized()
        self.size = dist.get_world_size() if joined else 1
        self.rank = dist.get_rank() if joined else 0

    def hides_bar(self, progress: bool | None) -> bool | None:
        """tqdm's `disable`. Only the first rank shows a bar, and by default only on a terminal."""
        return True if self.rank else None if progress is None else not progress

    def from_rank(self, rank: int, value: T) -> T:
        """That rank's value."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, rank, device=self._device)
        return box[0]

    def require_same(self, what: str, value: str, advice: str = "") -> None:
        """Raises on every rank, unless all have the same value."""
        if self.size == 1:
            return
        if self.total(torch.tensor(int(value != self.from_rank(0, value)), device=self._device)):
            raise ValueError(f"the processes differ in {what}{advice}")

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over ranks, in place."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def average(self, tensors: Sequence[Tensor], share: float) -> None:
        """In place, with this rank's weighing `share`."""
        for tensor in tensors if self.size > 1 else ():
            tensor = tensor.detach()
            tensor = tensor.t() if tensor.dim() == 2 and not tensor.is_contiguous() else tensor
            packed = self.total(tensor.contiguous().mul_(share))
            if not tensor.is_contiguous():
                tensor.copy_(packed)

    def join(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Each tensor joined to the other ranks' along its first axis, which may vary."""
        if self.size == 1:
            return list(tensors)
        parts = [_as_bytes(tensor) for tensor in tensors]
        own_sizes = torch.tensor([len(part) for part in parts], device=parts[0].device)
        sizes = torch.stack(self._gather(own_sizes)).tolist()
        # Two messages whatever the number of tensors: the sizes, then everything else.
        padding = parts[0].new_zeros(max(map(sum, sizes)) - sum(sizes[self.rank]) + 1)
        messages = self._gather(torch.cat([*parts, padding]))
        by_rank = [m[: sum(size)].split(size) for m, size in zip(messages, sizes, strict=True)]
        return [
            _from_bytes(torch.cat(pieces), like)
            for like, *pieces in zip(tensors, *by_rank, strict=True)
        ]

    def _gather(self, tensor: Tensor) -> list[Tensor]:
        gathered = [torch.empty_like(tensor) for _ in range(self.size)]
        dist.all_gather(gathered, tensor)
        return gathered


def _as_bytes(tensor: Tensor) -> Tensor:
    if tensor.numel() == 0:  # its strides may be ones that `view` refuses
        return tensor.new_empty(0, dtype=torch.uint8)
    return tensor.contiguous().view(-1).view(torch.uint8)


def _from_bytes(data: Tensor, like: Tensor) -> Tensor:
    if len(data) == 0:
        return like
    return data.view(like.dtype).view(-1, *like.shape[1:])
