"""The kernels' random numbers in pure torch: the twin of csrc/common/rbm/philox.h."""

import torch
from torch import Generator, Tensor

_LOW = 2**32 - 1


def draw_key(like: Tensor, generator: Generator | None) -> Tensor:
    """Drawn on the device, so that there is no sync and a CUDA graph replays with fresh noise."""
    return torch.randint(2**63 - 1, (1,), device=like.device, generator=generator)


def _philox(block: Tensor, turn: int, rows: Tensor, key: Tensor) -> Tensor:
    """Philox4x32-10. Words sit in int64, whose products wrap round to the right 64 bits."""
    c0, c1, c2, c3 = block, turn, rows & _LOW, rows >> 32
    k0, k1 = key, key >> 32
    for _ in range(10):
        first, second = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c2 = ((second >> 32) ^ c1 ^ k0) & _LOW, ((first >> 32) ^ c3 ^ k1) & _LOW
        c1, c3 = second, first  # type: ignore[assignment]
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return torch.stack([c0, c1 & _LOW, c2, c3 & _LOW], -1)  # type: ignore[list-item]


def uniforms(key: Tensor, rows: Tensor, block: Tensor, step: int, layer: str) -> Tensor:
    """Four for each of `block`. Position p of a row takes word p % 4 of block p // 4."""
    words = _philox(block, 2 * step + (layer == "visible"), rows, key)
    return (words >> 8).float() * 2.0**-24
