"""An RBM's energies and likelihoods, for dense batches and for `Ratings`.

Each row is an RBM of its own over the items that it rated. The missing entries never change, so
they only shift that row's hidden biases.
"""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from shallow_ext._core.library import is_plain_call
from shallow_ext._core.precision import HALVES, widened, without_autocast
from shallow_ext._core.tensors import add_rows, blocks
from shallow_ext._ops import logits as fused
from shallow_ext._ops.batches import as_batch
from shallow_ext._ops.layout import by_item
from shallow_ext.ratings import Ratings
from shallow_ext.reference import rbm as plain
from shallow_ext.reference.rbm import BLOCK
from shallow_ext.visible import Visible, check_visible_type, checked_visible

MAX_ENUMERATED_UNITS = 24


def _softplus(x: Tensor) -> Tensor:
    return softplus(x, threshold=40)  # float64 would notice the default cut-off of 20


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


@without_autocast
def hidden_logits(
    v: Visible, W: Tensor, a: Tensor, U: Tensor | None, missing_as: float | None
) -> Tensor:
    check_visible_type("v", v)
    if _has_kernel(v, W, U, missing_as):
        return fused.hidden_logits(
            partial(_unfused, v, missing_as), *as_batch(v, W), W, a, U, missing_as
        )
    return _unfused(v, missing_as, W, a, U)


@without_autocast
def free_energy(
    v: Visible, W: Tensor, a: Tensor, b: Tensor, U: Tensor | None, missing_as: float | None
) -> Tensor:
    logits, b = hidden_logits(v, W, a, U, missing_as), b.reshape(-1)
    if not isinstance(v, Ratings):
        visible = (v if missing_as is None else v.clamp_min(0)) @ b
    elif b.is_cpu:  # where embedding_bag's backward pass would take longer than all the rest
        terms = widened(b).index_select(0, v.items) * v.values.to(b.dtype)
        visible = terms.new_zeros(len(v)).index_add(0, v.users(), terms).to(b.dtype)
    else:
        visible = plain.sum_rated(v, b[:, None], v.values.to(b.dtype))[:, 0]
    return -visible - _softplus(logits).sum(-1)


@without_autocast
@torch.no_grad()
def visible_logits(hidden: Tensor, W: Tensor, b: Tensor, users: Tensor, items: Tensor) -> Tensor:
    """hidden[users] · W[:, items] + b[items]."""
    return plain.pair_logits(hidden, by_item(W, len(items)), b, users, items)


@without_autocast
@torch.no_grad()
def pseudo_log_likelihood(
    v: Visible, W: Tensor, a: Tensor, b: Tensor, U: Tensor | None, missing_as: float | None
) -> Tensor:
    logits = hidden_logits(v, W, a, U, missing_as)
    totals = logits.new_zeros(logits.shape[:-1])
    logits = logits.reshape(-1, logits.shape[-1])
    if isinstance(v, Ratings):
        users, items, values = v.users(), v.items, v.values.to(W.dtype)
    else:
        v = v.reshape(-1, v.shape[-1])
        users, items = plain.rated(v, missing_as).nonzero(as_tuple=True)
        values = v[users, items]
    active, table = _softplus(logits), by_item(W, len(items))
    for block in blocks(len(users), logits.shape[1], BLOCK):
        rows, columns, flip = users[block], items[block], 1 - 2 * values[block]
        flipped = _softplus(logits[rows] + flip[:, None] * plain.rows_of(table, columns))
        drop = flip * b.reshape(-1)[columns] + (flipped - active[rows]).sum(1)
        add_rows(totals.view(-1), rows, logsigmoid(-drop))
    return totals


def _states(units: int, width: int, like: Tensor, name: str) -> Iterator[Tensor]:
    """Every binary vector of that length, in blocks."""
    if units > MAX_ENUMERATED_UNITS:
        raise ValueError(
            f"the exact likelihood sums over all states of {units} {name} units, but at most "
            f"{MAX_ENUMERATED_UNITS} are accepted; use pseudo_log_likelihood for larger models"
        )
    bits = torch.arange(units, device=like.device)
    for block in blocks(2**units, width, BLOCK):
        numbers = torch.arange(block.start, min(block.stop, 2**units), device=like.device)
        yield (numbers[:, None] >> bits & 1).to(like.dtype)


@without_autocast
def log_partition(
    v: Visible | None, W: Tensor, a: Tensor, b: Tensor, U: Tensor | None, missing_as: float | None
) -> Tensor:
    v = W.new_zeros(W.shape[1]) if v is None else checked_visible(v, W, missing_as)
    if not isinstance(v, Ratings):
        return _enumerated(v, W, a, b, U, missing_as)
    # Only a block of rows is ever dense.
    parts = (v[rows].to_dense() for rows in blocks(max(len(v), 1), W.shape[1], 8 * BLOCK))
    return torch.cat([_enumerated(part, W, a, b, U, missing_as) for part in parts])


def _enumerated(
    v: Tensor, W: Tensor, a: Tensor, b: Tensor, U: Tensor | None, missing_as: float | None
) -> Tensor:
    hidden, visible = W.shape
    rated = plain.rated(v, missing_as)
    # Those of each row's own RBM.
    biases = plain.hidden_logits(v.masked_fill(rated, 0), W, a, missing_as, U)
    mask, b = rated.to(v.dtype), b.reshape(-1)
    total = biases.new_full(biases.shape[:-1], -torch.inf)
    if hidden <= visible:
        for h in _states(hidden, visible + total.numel(), W, "hidden"):
            total = total.logaddexp(
                (biases @ h.t() + mask @ _softplus(h @ W + b).t()).logsumexp(-1)
            )
        return total
    for states in _states(visible, hidden * max(total.numel(), 1), W, "visible"):
        terms = states @ b + _softplus(biases.unsqueeze(-2) + states @ W.t()).sum(-1)
        # A row's RBM has no units for the items it did not rate. The least float, not -inf, keeps
        # the gradient of a block with no possible state from being NaN.
        impossible = (1 - mask) @ states.t() > 0
        total = total.logaddexp(
            terms.masked_fill(impossible, torch.finfo(W.dtype).min).logsumexp(-1)
        )
    return total
