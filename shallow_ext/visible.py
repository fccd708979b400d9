"""A batch of an RBM's visible values, dense or as `Ratings`, and its checks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from shallow_ext._core.checks import check_last_axis, check_like, check_tensors
from shallow_ext._core.precision import widened
from shallow_ext._core.private import under_torch_func
from shallow_ext.ratings import Ratings, refuse_sparse
from shallow_ext.units import Binary, Categorical, Gaussian, Units

Visible = Tensor | Ratings


def check_visible_type(name: str, v: Any) -> None:
    if not isinstance(v, Ratings):
        check_tensors(**{name: v})
        refuse_sparse(v)


def can_refuse(values: Tensor) -> bool:
    """Whether Python can read them, with no sync."""
    return values.is_cpu and not (torch.compiler.is_compiling() or under_torch_func())


def refused_or_nan(values: Tensor, misfits: Tensor, complaint: Callable[[float], str]) -> Tensor:
    """Misfits raise, or become NaN where raising would need a sync."""
    if not can_refuse(values):
        return values.masked_fill(misfits, torch.nan)
    if misfits.any():
        raise ValueError(complaint(values[misfits][0].item()))
    return values


def checked_values(units: Units, v: Any, W: Tensor, any_values: bool = False) -> Any:
    """The batch, in its own form. With `any_values`, `Ratings` may hold any real numbers.

    Categories come back in float32 or float64, since 16 bits count too few.
    """
    check_visible_type("v", v)
    check_last_axis("v", v.shape, W.shape[1], "visible units, as W does")
    is_sparse, takes_any = (
        isinstance(v, Ratings),
        isinstance(units, Binary) and units.missing_as is None,
    )
    if is_sparse and takes_any:
        raise ValueError("Ratings need a number for missing_as")
    values, like = v.values.to(W.dtype) if is_sparse else v, W
    if isinstance(units, Categorical):
        like = widened(W.new_empty(0))
        values = (v.values if is_sparse else v).to(like.dtype)
    check_like("v", values, "W", like)
    # As NaN, a Gaussian unit's infinity would pass for missing.
    takes_any = takes_any or (isinstance(units, Gaussian) and not can_refuse(values))
    if not (takes_any or (is_sparse and any_values)):
        misfits = units.misfits(values)
        if is_sparse and not isinstance(units, Binary):
            misfits |= units.missing(values)
        values = refused_or_nan(values, misfits, partial(units.complaint, "v"))
    return v.with_values(values) if is_sparse else values


def checked_visible(v: Any, W: Tensor, missing_as: float | None, any_values: bool = False) -> Any:
    """For binary units."""
    return checked_values(Binary(missing_as), v, W, any_values)
