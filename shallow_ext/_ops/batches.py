"""How a batch and an RBM's weights reach the operators."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from shallow_ext._core.checks import check_last_axis, check_weights
from shallow_ext._core.precision import HALVES, widened
from shallow_ext._ops.layout import is_item_major
from shallow_ext.ratings import Ratings
from shallow_ext.visible import Visible


def as_batch(v: Visible, W: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The operators' v, offsets and items."""
    if isinstance(v, Ratings):
        check_last_axis("v", v.shape, W.shape[-1], "visible units, as W does")
        return v.values.to(W.dtype), v.offsets, v.items
    return v, None, None


def renumbered(v: Ratings, items: Tensor, count: int) -> Ratings:
    """The same entries, in other columns of a table of `count`. Draws do not depend on which."""
    return Ratings._trusted(v.offsets, items.int(), v.values, count)


def _copies_all_of(W: Tensor) -> bool:
    """The CPU kernels gather columns for themselves."""
    return W.dtype in HALVES or not (W.is_cpu or is_item_major(W))


def chain_inputs(
    v: Visible, W: Tensor, a: Tensor, b: Tensor | None, U: Tensor | None, missing_as: float | None
) -> tuple[Any, ...]:
    """The operators' first arguments. A few ratings get a column each, in the place of all W."""
    batch = as_batch(v, W)
    if isinstance(v, Ratings) and missing_as == 0 and _copies_all_of(W) and 0 < v.nnz < v.shape[1]:
        check_weights(W, a, b, U)
        W, b, U = (t if t is None else t.detach().movedim(-1, 0)[v.items].t() for t in (W, b, U))  # type: ignore[assignment]
        batch = as_batch(renumbered(v, torch.arange(v.nnz, device=v.device), v.nnz), W)
    return (*batch, W, a, U) if b is None else (*batch, W, a, b, U)


def in_float32(kernel: Callable[..., Any], dtype: torch.dtype, *arguments: Any) -> Any:
    if dtype in HALVES:
        return [out.to(dtype) for out in kernel(*map(widened, arguments))]
    return kernel(*arguments)
