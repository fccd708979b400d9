"""RBM sampling in pure torch, with the kernels' random numbers. `Ratings` stay sparse."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import embedding_bag, linear

from shallow_ext._core.checks import check_like, check_optional_tensors, check_shape
from shallow_ext._core.precision import without_autocast
from shallow_ext._core.tensors import blocks, take_rows
from shallow_ext.chain import (
    Chain,
    Draws,
    chain_from_hidden,
    checked_chain,
    checked_units,
    like_given,
)
from shallow_ext.ratings import Ratings
from shallow_ext.reference import noise
from shallow_ext.units import Binary, Gaussian, Units, bernoulli
from shallow_ext.visible import Visible, check_visible_type

# (step, "hidden" or "visible") -> a uniform for each unit, or for each entry of Ratings
Uniforms = Callable[[int, str], Tensor]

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


def inputs_of(units: Units, v: Any) -> tuple[Any, float | None]:
    """A batch and a `missing_as` for `hidden_logits`, with a column for each item and state."""
    if isinstance(units, Binary):
        return v, units.missing_as
    if isinstance(units, Gaussian):
        return (v, 0.0) if isinstance(v, Ratings) else (v.masked_fill(v.isnan(), 0), None)
    if isinstance(v, Ratings):
        slots = v.items * units.states + v.values.nan_to_num().int()
        return Ratings._trusted(v.offsets, slots, v.values * 0 + 1, v.shape[1] * units.states), 0.0
    states = torch.arange(units.states, device=v.device)
    return torch.where(v[..., None] == states, 1, v.clamp_min(0)[..., None] * 0).flatten(-2), None


def resting_logits(units: Units, v: Any, W: Tensor, a: Tensor, U: Tensor | None) -> Tensor:
    """What the hidden units get from `a`, and from which entries each row has."""
    is_sparse = isinstance(v, Ratings)
    if isinstance(units, Binary) and units.missing_as:
        zeros = (
            v.with_values(torch.zeros_like(v.values)) if is_sparse else v.masked_fill(~(v < 0), 0)
        )
        return hidden_logits(zeros, W, a, units.missing_as, U)
    if U is None:
        return a
    return a.reshape(-1) + (
        sum_rated(v, U.t(), None) if is_sparse else linear((~units.missing(v)).to(U.dtype), U)
    )


def unit_logits(
    units: Units,
    v: Visible,
    W: Tensor,
    a: Tensor,
    U: Tensor | None,
    product: Callable[..., Tensor] = hidden_logits,
) -> Tensor:
    """The hidden logits of any kind of unit, by a `product` that does what `hidden_logits` does."""
    if isinstance(units, Binary):
        return product(v, W, a, units.missing_as, U)
    inputs, missing_as = inputs_of(units, v)
    weights = W * units.precision() if isinstance(units, Gaussian) else W.flatten(1)
    inputs = inputs.to(W.dtype)
    logits = product(inputs, weights, a, missing_as, None)
    return logits if U is None else logits + resting_logits(units, v, W, torch.zeros_like(a), U)


def fields_of(h: Tensor, W: Tensor, b: Tensor) -> Tensor:
    """b + hW."""
    return linear(h, W.flatten(1).t(), b.reshape(-1)).unflatten(-1, W.shape[1:])


def pair_logits(h: Tensor, by_item: Tensor, b: Tensor, users: Tensor, items: Tensor) -> Tensor:
    """h[users] · by_item[items] + b[items], a block at a time."""
    logits = b.reshape(-1)[items]
    for block in blocks(len(users), by_item.shape[1], BLOCK):
        weights = take_rows(by_item, items[block])
        logits[block] += weights.mul_(take_rows(h, users[block])).sum(1)
    return logits


def pair_fields(
    h: Tensor, by_slot: Tensor, b: Tensor, users: Tensor, items: Tensor, states: int
) -> Tensor:
    """`pair_logits` for each of an item's states, along a last axis if there are several."""
    if states == 1:
        return pair_logits(h, by_slot, b, users, items)
    slots = items[:, None] * states + torch.arange(states, device=items.device)
    found = pair_logits(h, by_slot, b, users.repeat_interleave(states), slots.flatten())
    return found.view(-1, states)


def _uniforms(chain: Chain, generator: Generator | None, row_ids: Tensor | None) -> Uniforms:
    """Numbered by row, and within it among the hidden units or the rated entries."""
    v = chain.v0
    count = math.prod(v.shape[:-1])
    check_optional_tensors(row_ids=row_ids)
    rows = torch.arange(count, device=v.device)
    if row_ids is not None:
        check_like("row_ids", row_ids, "W", rows)
        check_shape("row_ids", row_ids, count)
        rows = row_ids
    key = noise.draw_key(chain.W, generator)

    def source(step: int, layer: str) -> Tensor:
        if isinstance(v, Ratings) and layer == "visible":
            users = v.users()
            places = torch.arange(v.nnz, device=v.device) - v.offsets[users]
            words = noise.uniforms(key, rows[users], places // 4, step, layer)
            return words.gather(1, places[:, None] % 4)[:, 0]
        width = chain.W.shape[layer == "visible"]
        block = torch.arange((width + 3) // 4, device=v.device)
        drawn = noise.uniforms(key, rows[:, None], block, step, layer).flatten(1)
        drawn = drawn[:, :width].reshape(*v.shape[:-1], width)
        if layer == "hidden":
            return drawn
        return drawn.gather(-1, ((~chain.units.missing(v)).cumsum(-1) - 1).clamp_min(0))

    return source


def _visible_draw(chain: Chain, h: Tensor, uniforms: Tensor) -> Visible:
    units, v0, W, _, b, _, _, clamp, beta, _ = chain
    if isinstance(v0, Ratings):
        users = v0.users()
        fields = pair_fields(h, W.flatten(1).t(), b, users, v0.items, units.states)
        drawn = units.of_items(v0.items).draw(fields, 1 if beta is None else beta[users], uniforms)
        return v0.with_values(drawn if clamp is None else v0.values.where(clamp, drawn))
    drawn = units.draw(fields_of(h, W, b), 1 if beta is None else beta[..., None], uniforms)
    return v0.where(units.missing(v0) if clamp is None else units.missing(v0) | clamp, drawn)


def draws_of(chain: Chain, uniforms: Uniforms) -> Draws:
    """With its random numbers from the given source."""
    units, v, W, a, _, U, k, _, beta, h = chain

    def hidden(v: Visible, step: int) -> tuple[Tensor, Tensor]:
        logits = unit_logits(units, v, W, a.new_zeros(len(W)), U)
        logits = logits + (a.reshape(-1) if a.numel() == len(W) else a)
        chances = (logits if beta is None else beta[..., None] * logits).sigmoid()
        return chances, bernoulli(chances, uniforms(step, "hidden"))

    ph0, hk = hidden(v, 0)
    phk, hk = ph0, hk if h is None else h
    for step in range(k):
        v = _visible_draw(chain, hk, uniforms(step, "visible"))
        phk, hk = hidden(v, step + 1)
    return Draws(v, ph0, phk, hk)


def run_chain(chain: Chain, generator: Generator | None, row_ids: Tensor | None = None) -> Draws:
    return draws_of(chain, _uniforms(chain, generator, row_ids))


def gibbs_by(
    run: Callable[[Chain], Draws], units: Units, v0: Visible, W: Tensor, *rest: Any
) -> GibbsResult:
    """`rest` is that of `checked_chain`."""
    check_visible_type("v0", v0)
    vk, ph0, phk, _ = run(checked_chain(units, v0, W, *rest))
    return GibbsResult(like_given(vk, v0, W), ph0.to(W.dtype), phk.to(W.dtype))


def sample_h_by(
    run: Callable[[Chain], Draws], units: Units, v: Visible, W: Tensor, a: Tensor, U: Tensor | None
) -> tuple[Tensor, Tensor]:
    _, p, _, h = run(checked_chain(units, v, W, a, None, U, 0))
    return p.to(W.dtype), h.to(W.dtype)


def sample_v_by(
    run: Callable[[Chain], Draws], units: Units, h: Tensor, W: Tensor, b: Tensor
) -> tuple[Tensor, Tensor]:
    chain = chain_from_hidden(units, h, W, b)
    means, v = units.means(fields_of(chain.h, chain.W, chain.b)), run(chain).vk  # type: ignore[arg-type]
    return means.to(W.dtype), v if W.dim() == 3 else v.to(W.dtype)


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
    log_sigma: Tensor | None = None,
    clamp: Tensor | None = None,
    beta: float | Tensor = 1.0,
) -> GibbsResult:
    """The twin of `functional.gibbs`."""
    units = checked_units(W, a, b, U, log_sigma, missing_as)
    run = partial(run_chain, generator=generator, row_ids=row_ids)
    return gibbs_by(run, units, v0, W, a, b, U, k, clamp, beta)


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
    log_sigma: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The twin of `functional.sample_h`."""
    units = checked_units(W, a, None, U, log_sigma, missing_as)
    return sample_h_by(partial(run_chain, generator=generator, row_ids=row_ids), units, v, W, a, U)


@without_autocast
@torch.no_grad()
def sample_v(
    h: Tensor,
    W: Tensor,
    b: Tensor,
    *,
    generator: Generator | None = None,
    row_ids: Tensor | None = None,
    log_sigma: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The twin of `functional.sample_v`."""
    units = checked_units(W, None, b, None, log_sigma, -1.0)
    return sample_v_by(partial(run_chain, generator=generator, row_ids=row_ids), units, h, W, b)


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
