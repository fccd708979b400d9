"""RBM sampling in pure torch, with the kernels' random numbers. `Ratings` stay sparse."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import embedding_bag, linear

from shallow_ext._core.checks import (
    check_last_axis,
    check_like,
    check_optional_tensors,
    check_shape,
    check_tensors,
    check_weights,
)
from shallow_ext._core.precision import widened, without_autocast
from shallow_ext._core.tensors import blocks
from shallow_ext.ratings import Ratings
from shallow_ext.reference import noise
from shallow_ext.visible import Visible, check_visible_type, checked_visible

# (probabilities, step, "hidden" or "visible") -> uniforms of the same shape
Uniforms = Callable[[Tensor, int, str], Tensor]

BLOCK = 2**19  # elements in a temporary


class GibbsResult(NamedTuple):
    vk: Any  # a tensor, or Ratings if v0 was
    ph0: Tensor
    phk: Tensor


def filled(v: Tensor, missing_as: float | None) -> Tensor:
    """ṽ: the batch with `missing_as` in place of its missing entries."""
    return v if missing_as is None else v.masked_fill(v < 0, missing_as)


def rated(v: Tensor, missing_as: float | None) -> Tensor:
    return torch.ones_like(v, dtype=torch.bool) if missing_as is None else ~(v < 0)


def sum_rated(v: Ratings, table: Tensor, weights: Tensor | None) -> Tensor:
    """For each row, the weighted sum of its items' rows of `table`."""
    options = {"per_sample_weights": weights, "include_last_offset": True, "mode": "sum"}
    return embedding_bag(v.items.long(), table, v.offsets, **options)  # type: ignore[arg-type]


def hidden_logits(
    v: Visible, W: Tensor, a: Tensor, missing_as: float | None, U: Tensor | None
) -> Tensor:
    if not isinstance(v, Ratings):
        logits = linear(filled(v, missing_as), W, a.reshape(-1))
        return logits if U is None else logits + linear(rated(v, missing_as).to(v.dtype), U)
    logits = a + sum_rated(v, W.t(), v.values - missing_as if missing_as else v.values)
    if missing_as:
        logits = logits + missing_as * W.sum(1)
    return logits if U is None else logits + sum_rated(v, U.t(), None)


def rows_of(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, in the way that is quicker for its layout."""
    if table.is_contiguous():
        return table.index_select(0, rows)
    return table.t().index_select(1, rows).t()


def pair_logits(h: Tensor, by_item: Tensor, b: Tensor, users: Tensor, items: Tensor) -> Tensor:
    """h[users] · by_item[items] + b[items], a block at a time."""
    logits = b.reshape(-1)[items]
    for block in blocks(len(users), by_item.shape[1], BLOCK):
        weights = rows_of(by_item, items[block])
        logits[block] += weights.mul_(h.index_select(0, users[block])).sum(1)
    return logits


def _uniforms(
    v: Visible, missing_as: float | None, generator: Generator | None, row_ids: Tensor | None
) -> Uniforms:
    """Numbered by row, and within it among the hidden units or the rated entries."""
    like = v.values if isinstance(v, Ratings) else v
    count = math.prod(v.shape[:-1])
    check_optional_tensors(row_ids=row_ids)
    rows = torch.arange(count, device=v.device)
    if row_ids is not None:
        check_like("row_ids", row_ids, "W", rows)
        check_shape("row_ids", row_ids, count)
        rows = row_ids
    key = noise.draw_key(like, generator)

    def source(p: Tensor, step: int, layer: str) -> Tensor:
        if isinstance(v, Ratings) and layer == "visible":
            users = v.users()
            places = torch.arange(v.nnz, device=v.device) - v.offsets[users]
            words = noise.uniforms(key, rows[users], places // 4, step, layer)
            return words.gather(1, places[:, None] % 4)[:, 0]
        width = p.shape[-1]
        block = torch.arange((width + 3) // 4, device=p.device)
        drawn = noise.uniforms(key, rows[:, None], block, step, layer).flatten(1)
        drawn = drawn[:, :width].reshape(p.shape)
        if layer == "hidden" or missing_as is None:
            return drawn
        return drawn.gather(-1, (rated(like, missing_as).cumsum(-1) - 1).clamp_min(0))

    return source


def _bernoulli(probabilities: Tensor, uniforms: Tensor) -> Tensor:
    # Times 0, so that a NaN probability gives a NaN draw.
    return torch.where(uniforms < probabilities, 1, probabilities * 0)


def chain(
    v0: Visible,
    W: Tensor,
    a: Tensor,
    b: Tensor,
    k: int,
    missing_as: float | None,
    U: Tensor | None,
    uniforms: Uniforms,
) -> GibbsResult:
    """`gibbs` on checked arguments, with its random numbers from the given source."""
    vk = v0
    ph0 = phk = hidden_logits(v0, W, a, missing_as, U).sigmoid()
    for step in range(k):
        h = _bernoulli(phk, uniforms(phk, step, "hidden"))
        if isinstance(v0, Ratings):
            pv = pair_logits(h, W.t(), b, v0.users(), v0.items).sigmoid()
            vk = v0.with_values(_bernoulli(pv, uniforms(pv, step, "visible")))
        else:
            pv = linear(h, W.t(), b.reshape(-1)).sigmoid()
            drawn = _bernoulli(pv, uniforms(pv, step, "visible"))
            vk = drawn if missing_as is None else torch.where(v0 < 0, v0, drawn)
        phk = hidden_logits(vk, W, a, missing_as, U).sigmoid()
    return GibbsResult(vk, ph0, phk)


@without_autocast
@torch.no_grad()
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
    """The twin of `functional.gibbs`."""
    if k < 1:
        raise ValueError(f"k is {k}, but must be from 1 to 2^31 - 1")
    check_visible_type("v0", v0)
    check_weights(W, a, b, U)
    dtype, v0 = W.dtype, checked_visible(v0, W, missing_as)
    v0, W, a, b, U = map(widened, (v0, W, a, b, U))
    source = _uniforms(v0, missing_as, generator, row_ids)
    vk, ph0, phk = chain(v0, W, a, b, k, missing_as, U, source)
    return GibbsResult(vk.to(dtype), ph0.to(dtype), phk.to(dtype))


@without_autocast
@torch.no_grad()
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
    """The twin of `functional.sample_h`."""
    check_weights(W, a, None, U)
    dtype, v = W.dtype, checked_visible(v, W, missing_as)
    v, W, a, U = map(widened, (v, W, a, U))
    p = hidden_logits(v, W, a, missing_as, U).sigmoid()
    h = _bernoulli(p, _uniforms(v, missing_as, generator, row_ids)(p, 0, "hidden"))
    return p.to(dtype), h.to(dtype)


@without_autocast
@torch.no_grad()
def sample_v(
    h: Tensor,
    W: Tensor,
    b: Tensor,
    *,
    generator: Generator | None = None,
    row_ids: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The twin of `functional.sample_v`."""
    check_tensors(h=h)
    check_weights(W, None, b)
    check_like("h", h, "W", W)
    check_last_axis("h", h.shape, W.shape[0], "hidden units, as W does")
    p = linear(widened(h), widened(W).t(), widened(b).reshape(-1)).sigmoid()
    v = _bernoulli(p, _uniforms(p, None, generator, row_ids)(p, 0, "visible"))
    return p.to(W.dtype), v.to(W.dtype)


@torch.no_grad()
def add_contrastive_gradients(
    targets: Sequence[Tensor],
    v0: Tensor,
    vk: Tensor,
    ph0: Tensor,
    phk: Tensor,
    missing_as: float | None,
    rate: float,
) -> None:
    """Adds rate times the gradients of [W, a, b] or [W, a, b, U], summed over a dense batch."""
    W, a, b, *conditional = targets
    change, before, after = ph0 - phk, filled(v0, missing_as), filled(vk, missing_as)
    W.addmm_(ph0.t(), before, alpha=rate)
    W.addmm_(phk.t(), after, alpha=-rate)
    a.add_(change.sum(0), alpha=rate)
    b.add_((before - after).sum(0), alpha=rate)
    for U in conditional:
        U.addmm_(change.t(), rated(v0, missing_as).to(v0.dtype), alpha=rate)
