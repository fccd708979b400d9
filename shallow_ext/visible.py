"""A batch of an RBM's visible values, dense or as `Ratings`, and its checks."""

from typing import Any

import torch
from torch import Tensor

from shallow_ext._core.checks import check_last_axis, check_like, check_tensors
from shallow_ext._core.private import under_torch_func
from shallow_ext.ratings import Ratings, refuse_sparse

Visible = Tensor | Ratings


def check_visible_type(name: str, v: Any) -> None:
    if not isinstance(v, Ratings):
        check_tensors(**{name: v})
        refuse_sparse(v)


def _without_stars(values: Tensor) -> Tensor:
    """Star ratings raise, or become NaN where raising would need a sync."""
    stars = values > 1
    if not values.is_cpu or torch.compiler.is_compiling() or under_torch_func():
        return values.masked_fill(stars, torch.nan)
    if stars.any():
        raise ValueError(
            f"v holds {values[stars][0].item():g}, but visible values must be 1 (liked), 0 (not "
            "liked), a probability, or negative (not rated); binarise star ratings first"
        )
    return values


def checked_visible(v: Any, W: Tensor, missing_as: float | None, any_values: bool = False) -> Any:
    """The batch, in its own form. With `any_values`, `Ratings` may hold any real numbers."""
    check_visible_type("v", v)
    check_last_axis("v", v.shape, W.shape[1], "visible units, as W does")
    if not isinstance(v, Ratings):
        check_like("v", v, "W", W)
        return v if missing_as is None else _without_stars(v)
    if missing_as is None:
        raise ValueError("Ratings need a number for missing_as")
    values = v.values.to(W.dtype)
    check_like("v", values, "W", W)
    return v.with_values(values if any_values else _without_stars(values))
