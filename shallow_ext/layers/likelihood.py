"""An RBM's energies and likelihoods, for dense batches and for `Ratings`.

Each row is an RBM of its own over the items that it rated. The missing entries never change, so
they only shift that row's hidden biases.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from shallow_ext._core.library import is_plain_call
from shallow_ext._core.precision import HALVES, widened, without_autocast
from shallow_ext._core.tensors import add_rows, blocks, take_rows, untracked
from shallow_ext._ops import logits as fused
from shallow_ext._ops.batches import as_batch
from shallow_ext._ops.layout import by_item
from shallow_ext.optim.contrastive import Statistics
from shallow_ext.ratings import Ratings
from shallow_ext.reference import rbm as plain
from shallow_ext.reference.rbm import BLOCK
from shallow_ext.units import Binary, Categorical, Gaussian, Units, exact_softplus, units_of
from shallow_ext.visible import (
    Visible,
    check_visible_type,
    checked_values,
    checked_visible,
    refused_or_nan,
)

Model = Any  # the last arguments of most functions here: W, a, b, U, log_sigma and missing_as


def _unfused(
    v: Visible, missing_as: float | None, W: Tensor, a: Tensor, U: Tensor | None
) -> Tensor:
    v = checked_visible(v, W, missing_as, any_values=True)
    return plain.hidden_logits(v, W, a, missing_as, U)


def _has_kernel(v: Visible, W: Tensor, U: Tensor | None, missing_as: float | None) -> bool:
    if not is_plain_call() or W.dtype in HALVES:
        return False
    if isinstance(v, Ratings):
        values, fits = v.values, missing_as is not None
    else:
        values, fits = v, v.dim() == 2 and U is None
    return fits and W.is_cpu and values.is_cpu and not values.requires_grad and v.shape[0] > 0


def weighted_sums(
    v: Visible, W: Tensor, a: Tensor, missing_as: float | None, U: Tensor | None
) -> Tensor:
    """The hidden logits of binary units, whose values may be any numbers."""
    if _has_kernel(v, W, U, missing_as):
        return fused.hidden_logits(
            partial(_unfused, v, missing_as), *as_batch(v, W), W, a, U, missing_as
        )
    return _unfused(v, missing_as, W, a, U)


def units_in(*model: Model) -> Units:
    W, _, b, _, log_sigma, missing_as = model
    return units_of(W, b, log_sigma, missing_as)


def _with_logits(v: Visible, *model: Model) -> tuple[Units, Any, Tensor]:
    """The units, the checked batch, and its hidden logits."""
    W, a, _, U, *_ = model
    check_visible_type("v", v)
    if not isinstance(units := units_in(*model), Binary):  # whose values the product checks
        v = checked_values(units, v, W)
    return units, v, plain.unit_logits(units, v, W, a, U, weighted_sums)


@without_autocast
def hidden_logits(v: Visible, *model: Model) -> Tensor:
    return _with_logits(v, *model)[2]


def _row_sums(v: Ratings, terms: Tensor) -> Tensor:
    return add_rows(widened(terms).new_zeros(len(v)), v.users(), widened(terms)).to(terms.dtype)


def _visible_energy(units: Units, v: Any, b: Tensor) -> Tensor:
    if isinstance(units, Gaussian):
        if not isinstance(v, Ratings):
            return (v.where(~v.isnan(), units.b) - units.b).square() @ (units.precision() / 2)
        own = units.of_items(v.items)
        return _row_sums(v, (v.values - own.b).square() * own.precision() / 2)
    (v, missing_as), b = plain.inputs_of(units, v), b.reshape(-1)
    if not isinstance(v, Ratings):
        return -((v if missing_as is None else v.clamp_min(0)).to(b.dtype) @ b)
    if b.is_cpu:  # where embedding_bag's backward pass would take longer than all the rest
        return -_row_sums(v, widened(b).index_select(0, v.items) * v.values.to(b.dtype)).to(b.dtype)
    return -plain.sum_rated(v, b[:, None], v.values.to(b.dtype))[:, 0]


@without_autocast
def free_energy(v: Visible, *model: Model) -> Tensor:
    units, v, logits = _with_logits(v, *model)
    return _visible_energy(units, v, model[2]) - exact_softplus(logits).sum(-1)


def _untracked(v: Visible) -> Any:
    if not isinstance(v, Ratings):
        return untracked(v)
    return Ratings._trusted(
        untracked(v.offsets), untracked(v.items), untracked(v.values), v.shape[1]
    )


def _energy(v: Visible, h: Tensor, *model: Model) -> Tensor:
    units, v, logits = _with_logits(v, *model)
    return _visible_energy(units, v, model[2]).sum() - (h * logits).sum()


@without_autocast
def contrastive_gradients(batch: Statistics, rate: float, *model: Model) -> list[Tensor]:
    """`rate` times the gradient of the energy of (vk, phk) less that of (v0, ph0)."""
    with torch.inference_mode(False), torch.enable_grad():
        v0, vk, ph0, phk = map(_untracked, batch)
        own = [untracked(t).requires_grad_() if isinstance(t, Tensor) else t for t in model]
        gap = rate * (_energy(vk, phk, *own) - _energy(v0, ph0, *own))
        return list(torch.autograd.grad(gap, [t for t in own if isinstance(t, Tensor)]))


@without_autocast
@torch.no_grad()
def visible_logits(hidden: Tensor, W: Tensor, b: Tensor, users: Tensor, items: Tensor) -> Tensor:
    """hidden[users] · W[:, items] + b[items]."""
    states = W[0, 0].numel()
    return plain.pair_fields(
        hidden, by_item(W.flatten(1), len(items) * states), b, users, items, states
    )


@without_autocast
@torch.no_grad()
def pseudo_log_likelihood(v: Visible, *model: Model) -> Tensor:
    units, v, logits = _with_logits(v, *model)
    if isinstance(units, Gaussian):
        raise ValueError(
            "Gaussian units have no pseudo-likelihood in closed form; use log_likelihood, with "
            "estimate_log_partition"
        )
    W, b, states = model[0], model[2].reshape(-1), units.states
    totals = logits.new_zeros(logits.shape[:-1])
    logits = logits.reshape(-1, logits.shape[-1])
    if isinstance(v, Ratings):
        users, items, values = v.users(), v.items, v.values
    else:
        v = v.reshape(-1, v.shape[-1])
        users, items = (~units.missing(v)).nonzero(as_tuple=True)
        values = v[users, items]
    active, table = exact_softplus(logits), by_item(W.flatten(1), len(items) * states)

    def of_binary(rows: Tensor, columns: Tensor, given: Tensor) -> Tensor:
        flip = 1 - 2 * given.to(W.dtype)
        flipped = exact_softplus(logits[rows] + flip[:, None] * take_rows(table, columns))
        return logsigmoid(-flip * b[columns] - (flipped - active[rows]).sum(1))

    def of_categorical(rows: Tensor, columns: Tensor, given: Tensor) -> Tensor:
        slots = columns[:, None] * states + torch.arange(states, device=W.device)
        own = given.nan_to_num().long()[:, None]
        weights = take_rows(table, slots.flatten()).unflatten(0, slots.shape)
        others = logits[rows, None] + (weights - weights.take_along_dim(own[..., None], 1))
        gains = b[slots] + (exact_softplus(others) - active[rows, None]).sum(2)
        return gains.log_softmax(1).gather(1, own)[:, 0]

    terms = of_categorical if isinstance(units, Categorical) else of_binary
    for block in blocks(len(users), logits.shape[1] * states, BLOCK):
        add_rows(totals.view(-1), users[block], terms(users[block], items[block], values[block]))
    return totals


def log_likelihood(v: Visible, log_z: Any, *model: Model) -> Tensor:
    """Given the log Z of the full model, which holds only for rows with no gaps."""
    energies, units = free_energy(v, *model), units_in(*model)
    gaps = v.counts() < v.shape[1] if isinstance(v, Ratings) else units.missing(v).any(-1)
    complaint = (
        "v has missing entries, and log Z depends on which ones a row has, so one log_partition "
        "cannot serve; leave it out for an exact one, or use pseudo_log_likelihood"
    )
    return -refused_or_nan(energies, gaps, lambda _: complaint) - log_z
