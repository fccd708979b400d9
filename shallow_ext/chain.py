"""The arguments of a Gibbs chain, checked, for the kernels and for the reference alike."""

import math
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from shallow_ext._core.checks import (
    check_last_axis,
    check_like,
    check_mask,
    check_optional_tensors,
    check_shape,
    check_tensors,
    check_weights,
)
from shallow_ext._core.precision import widened
from shallow_ext.ratings import Ratings
from shallow_ext.units import Binary, Gaussian, Units, units_of
from shallow_ext.visible import Visible, checked_values, refused_or_nan


class Chain(NamedTuple):
    """In float32 or float64."""

    units: Units
    v0: Any  # a tensor or Ratings
    W: Tensor
    a: Tensor  # one row, or one for each of v0
    b: Tensor
    U: Tensor | None
    k: int
    clamp: Tensor | None = None  # shaped like the values
    beta: Tensor | None = None  # for each row
    h: Tensor | None = None  # takes the place of the first draw


class Draws(NamedTuple):
    vk: Any
    ph0: Tensor
    phk: Tensor
    hk: Tensor  # a draw from phk


def checked_units(
    W: Tensor, a: Any, b: Any, U: Any, log_sigma: Tensor | None, missing_as: float | None
) -> Units:
    """In float32 or float64."""
    check_weights(W, a, b, U, log_sigma)
    units = units_of(W, widened(b), widened(log_sigma), missing_as)
    if not isinstance(units, Binary) and missing_as != -1:
        raise ValueError(f"missing_as is {missing_as}, but only binary units take it")
    return units


def _clamp_for(v0: Visible, clamp: Tensor) -> Tensor:
    check_mask("clamp", clamp, v0)
    clamp = clamp.expand(v0.shape)
    return clamp[v0.users(), v0.items] if isinstance(v0, Ratings) else clamp


def _beta_for(v0: Visible, beta: Any, units: Units) -> Tensor | None:
    least = "above 0 for Gaussian units" if isinstance(units, Gaussian) else "0 or more"

    def misfits(value: Any) -> Any:
        low = value <= 0 if isinstance(units, Gaussian) else value < 0
        return low | (value == math.inf) | (value != value)

    def complaint(value: float) -> str:
        return f"beta holds {value:g}, but must be finite, and {least}"

    leading = v0.shape[:-1]
    if isinstance(beta, Real):
        if misfits(beta):
            raise ValueError(complaint(float(beta)))
        like: dict[str, Any] = {"dtype": v0.dtype, "device": v0.device}
        return None if beta == 1 else torch.full(leading, float(beta), **like)
    check_tensors(beta=beta)
    if beta.dim():
        check_shape("beta", beta, *leading)
    beta = beta.detach().to(v0.device, v0.dtype).expand(leading)
    return refused_or_nan(beta, misfits(beta), complaint)


def checked_chain(
    units: Units,
    v0: Visible,
    W: Tensor,
    a: Tensor,
    b: Tensor | None,
    U: Tensor | None,
    k: int,
    clamp: Tensor | None = None,
    beta: Any = 1.0,
) -> Chain:
    """Without a `b`, it only draws the hidden units."""
    if b is not None and not 1 <= k < 2**31:
        raise ValueError(f"k is {k}, but must be from 1 to 2^31 - 1")
    check_optional_tensors(clamp=clamp)
    v0 = widened(checked_values(units, v0, W))
    b = W.new_zeros(W.shape[1:]) if b is None else b
    clamp = clamp if clamp is None else _clamp_for(v0, clamp)
    W, a, b, U = (t if t is None else widened(t.detach()) for t in (W, a, b, U))  # type: ignore[assignment]
    return Chain(units, v0, W, a, b, U, k, clamp, _beta_for(v0, beta, units))  # type: ignore[arg-type]


def chain_from_hidden(units: Units, h: Tensor, W: Tensor, b: Tensor) -> Chain:
    """One step, which draws every visible unit."""
    check_tensors(h=h)
    check_like("h", h, "W", W)
    check_last_axis("h", h.shape, W.shape[0], "hidden units, as W does")
    h, W, b = (widened(tensor.detach()) for tensor in (h, W, b))
    return Chain(
        units, h.new_zeros(*h.shape[:-1], W.shape[1]), W, h.new_zeros(len(W)), b, None, 1, h=h
    )


def like_given(vk: Any, v0: Visible, W: Tensor) -> Any:
    """In the dtype of a dense v0, if that counts all the states.

    Integers cannot hold a NaN draw, so that becomes missing.
    """
    if isinstance(v0, Ratings):
        return vk if W.dim() == 3 else vk.to(W.dtype)
    if v0.is_floating_point():
        return vk if W[0, 0].numel() > 2 / torch.finfo(v0.dtype).eps else vk.to(v0.dtype)
    most = 1 if v0.dtype == torch.bool else torch.iinfo(v0.dtype).max
    return vk.nan_to_num(-1).to(v0.dtype if W[0, 0].numel() - 1 <= most else torch.int64)
