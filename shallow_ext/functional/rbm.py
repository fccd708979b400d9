"""Sampling from an RBM. Nothing here attaches a graph or changes its inputs."""

from typing import Any

from torch import Generator, Tensor

from shallow_ext import reference
from shallow_ext._core.checks import check_optional_tensors, check_tensors
from shallow_ext._core.library import operator, use_kernels
from shallow_ext._core.precision import without_autocast
from shallow_ext._ops.batches import chain_inputs, in_float32
from shallow_ext.ratings import Ratings
from shallow_ext.reference.noise import draw_key
from shallow_ext.reference.rbm import GibbsResult
from shallow_ext.visible import Visible, check_visible_type

_gibbs = operator("gibbs")
_sample_hidden, _sample_visible = operator("sample_hidden"), operator("sample_visible")


@without_autocast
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
    check_visible_type("v0", v0)
    check_tensors(W=W, a=a, b=b)
    check_optional_tensors(U=U, row_ids=row_ids)
    if not use_kernels(W):
        options: dict[str, Any] = {"missing_as": missing_as, "generator": generator, "U": U}
        return reference.gibbs(v0, W, a, b, k, row_ids=row_ids, **options)
    inputs, key = chain_inputs(v0, W, a, b, U, missing_as), draw_key(W, generator)
    vk, ph0, phk = in_float32(_gibbs, W.dtype, *inputs, key, row_ids, k, missing_as)
    return GibbsResult(v0.with_values(vk) if isinstance(v0, Ratings) else vk, ph0, phk)


@without_autocast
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
    check_visible_type("v", v)
    check_tensors(W=W, a=a)
    check_optional_tensors(U=U, row_ids=row_ids)
    if not use_kernels(W):
        options: dict[str, Any] = {"missing_as": missing_as, "generator": generator, "U": U}
        return reference.sample_h(v, W, a, row_ids=row_ids, **options)
    inputs, key = chain_inputs(v, W, a, None, U, missing_as), draw_key(W, generator)
    p, h = in_float32(_sample_hidden, W.dtype, *inputs, key, row_ids, missing_as)
    return p, h


@without_autocast
def sample_v(
    h: Tensor,
    W: Tensor,
    b: Tensor,
    *,
    generator: Generator | None = None,
    row_ids: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """p(v|h) for every visible unit, and a draw from it."""
    check_tensors(h=h, W=W, b=b)
    check_optional_tensors(row_ids=row_ids)
    if not use_kernels(W):
        return reference.sample_v(h, W, b, generator=generator, row_ids=row_ids)
    p, v = in_float32(_sample_visible, W.dtype, h, W, b, draw_key(W, generator), row_ids)
    return p, v
