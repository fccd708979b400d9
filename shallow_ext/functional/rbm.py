"""Sampling from an RBM. Nothing here attaches a graph or changes its inputs."""

from functools import partial

import torch
from torch import Generator, Tensor

from shallow_ext._core.checks import check_optional_tensors, check_tensors
from shallow_ext._core.library import operator, use_kernels
from shallow_ext._core.precision import without_autocast
from shallow_ext._ops.batches import chain_inputs, in_float32
from shallow_ext._ops.unit_chain import run_chain
from shallow_ext.chain import checked_units
from shallow_ext.ratings import Ratings
from shallow_ext.reference.noise import draw_key
from shallow_ext.reference.rbm import GibbsResult, gibbs_by, sample_h_by, sample_v_by
from shallow_ext.visible import Visible, check_visible_type

_gibbs = operator("gibbs")
_sample_hidden, _sample_visible = operator("sample_hidden"), operator("sample_visible")


def _has_own_operator(W: Tensor, log_sigma: Tensor | None) -> bool:
    """Binary units have."""
    return log_sigma is None and W.dim() != 3 and use_kernels(W)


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
    log_sigma: Tensor | None = None,
    clamp: Tensor | None = None,
    beta: float | Tensor = 1.0,
) -> GibbsResult:
    """k steps of the Gibbs chain from v0, in one call. Returns (vk, ph0, phk).

    Negative entries of v0 are missing: they feed the hidden units as `missing_as`, and come back
    unchanged. With `missing_as=None` nothing is missing, and v0 may hold any real values.
    `U` holds a conditional RBM's weights from "has rated" to the hidden units.

    With `log_sigma` the visible units are Gaussian, and NaN is missing. With a W of (hidden,
    visible, states) they are categorical. The entries that the mask `clamp` marks keep their value.
    `beta`, a number or one for each row, multiplies the energy.

    A row's draws depend only on the generator's state and on its entry of `row_ids` (int64; by
    default its place in the batch), so shards of a batch can draw what the whole would.
    """
    check_visible_type("v0", v0)
    check_tensors(W=W, a=a, b=b)
    check_optional_tensors(U=U, row_ids=row_ids)
    is_plain = clamp is None and isinstance(beta, int | float) and beta == 1
    if not (is_plain and _has_own_operator(W, log_sigma)):
        with torch.no_grad():
            units = checked_units(W, a, b, U, log_sigma, missing_as)
            run = partial(run_chain, generator=generator, row_ids=row_ids)
            return gibbs_by(run, units, v0, W, a, b, U, k, clamp, beta)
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
    log_sigma: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """p(h|v), and a draw from it."""
    check_visible_type("v", v)
    check_tensors(W=W, a=a)
    check_optional_tensors(U=U, row_ids=row_ids)
    if not _has_own_operator(W, log_sigma):
        with torch.no_grad():
            units = checked_units(W, a, None, U, log_sigma, missing_as)
            run = partial(run_chain, generator=generator, row_ids=row_ids)
            return sample_h_by(run, units, v, W, a, U)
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
    log_sigma: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """p(v|h) for every visible unit, or a Gaussian one's mean, and a draw from it."""
    check_tensors(h=h, W=W, b=b)
    check_optional_tensors(row_ids=row_ids)
    if not _has_own_operator(W, log_sigma):
        with torch.no_grad():
            units = checked_units(W, None, b, None, log_sigma, -1.0)
            run = partial(run_chain, generator=generator, row_ids=row_ids)
            return sample_v_by(run, units, h, W, b)
    p, v = in_float32(_sample_visible, W.dtype, h, W, b, draw_key(W, generator), row_ids)
    return p, v
