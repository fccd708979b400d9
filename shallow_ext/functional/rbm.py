"""Sampling from an RBM. Nothing here attaches a graph or changes its inputs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from shallow_ext import reference
from shallow_ext._ops.library import ops, use_kernels
from shallow_ext.ratings import Ratings, refuse_sparse
from shallow_ext.reference.checks import check_last_axis
from shallow_ext.reference.precision import HALVES, widened
from shallow_ext.reference.rbm import GibbsResult, Visible

_gibbs = ops.gibbs.default
_sample_hidden, _sample_visible = ops.sample_hidden.default, ops.sample_visible.default


def _key(like: Tensor, generator: Generator | None) -> Tensor:
    """Drawn on the device, so that there is no sync and a CUDA graph replays with fresh noise."""
    if generator is None:
        return torch.randint(2**63 - 1, (1,), device=like.device)
    return torch.randint(2**63 - 1, (1,), device=like.device, generator=generator)


def as_batch(v: Visible, W: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The operators' v, offsets and items."""
    if isinstance(v, Ratings):
        check_last_axis("v", v.shape, W.shape[-1], "visible units, as W does")
        return v.values.to(W.dtype), v.offsets, v.items
    refuse_sparse(v)
    return v, None, None


def _run(operator: Callable[..., Any], dtype: torch.dtype, *arguments: Any) -> Any:
    if dtype in HALVES:
        return [out.to(dtype) for out in operator(*map(widened, arguments))]
    return operator(*arguments)


def gibbs(
    v0: Visible,
    W: Tensor,
    a: Tensor,
    b: Tensor,
    k: int = 1,
    *,
    missing_as: float | None = -1.0,
    generator: Generator | None = None,
    U: Tensor | None = None,
    row_ids: Tensor | None = None,
) -> GibbsResult:
    """k steps of the Gibbs chain from v0, in one call. Returns (vk, ph0, phk).

    Negative entries of v0 are missing: they feed the hidden units as `missing_as`, and come back
    unchanged. With `missing_as=None` nothing is missing, and v0 may hold any real values.
    `U` holds a conditional RBM's weights from "has rated" to the hidden units.

    A row's draws depend only on the generator's state and on its entry of `row_ids` (int64; by
    default its place in the batch), so shards of a batch can draw what the whole would.
    """
    if not use_kernels(W):
        options: dict[str, Any] = {"missing_as": missing_as, "generator": generator, "U": U}
        return reference.gibbs(v0, W, a, b, k, **options)
    key = _key(W, generator)
    vk, ph0, phk = _run(_gibbs, W.dtype, *as_batch(v0, W), W, a, b, U, key, row_ids, k, missing_as)
    return GibbsResult(v0.with_values(vk) if isinstance(v0, Ratings) else vk, ph0, phk)


def sample_h(
    v: Visible,
    W: Tensor,
    a: Tensor,
    *,
    missing_as: float | None = -1.0,
    generator: Generator | None = None,
    U: Tensor | None = None,
    row_ids: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """p(h|v), and a draw from it."""
    if not use_kernels(W):
        return reference.sample_h(v, W, a, missing_as=missing_as, generator=generator, U=U)
    key = _key(W, generator)
    p, h = _run(_sample_hidden, W.dtype, *as_batch(v, W), W, a, U, key, row_ids, missing_as)
    return p, h


def sample_v(
    h: Tensor,
    W: Tensor,
    b: Tensor,
    *,
    generator: Generator | None = None,
    row_ids: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """p(v|h) for every visible unit, and a draw from it."""
    if not use_kernels(W):
        return reference.sample_v(h, W, b, generator=generator)
    p, v = _run(_sample_visible, W.dtype, h, W, b, _key(W, generator), row_ids)
    return p, v
