"""An RBM's energies and likelihoods, for dense batches and for `Ratings`.

Each row is an RBM of its own over the items that it rated. The missing entries never change, so
they only shift that row's hidden biases.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, logsigmoid, softplus

from shallow_ext._ops import logits as fused
from shallow_ext._ops.library import is_recording, under_transform
from shallow_ext.functional.rbm import as_batch
from shallow_ext.ratings import Ratings
from shallow_ext.reference import rbm as dense
from shallow_ext.reference.checks import check_last_axis
from shallow_ext.reference.precision import HALVES, autocasting, widened
from shallow_ext.reference.rbm import Visible

MAX_ENUMERATED_UNITS = 24
_BLOCK = 2**19  # elements in a temporary


class Model(NamedTuple):
    W: Tensor
    a: Tensor
    b: Tensor
    U: Tensor | None
    missing_as: float | None


def _softplus(x: Tensor) -> Tensor:
    return softplus(x, threshold=40)  # float64 would notice the default cut-off of 20


def _checked(v: Visible, W: Tensor, missing_as: float | None) -> Visible:
    if isinstance(v, Ratings) and missing_as is not None:
        check_last_axis("v", v.shape, W.shape[1], "visible units, as W does")
        return v.to(W.dtype)
    return dense.checked_visible(v, W, missing_as)


def _sum_rated(v: Ratings, table: Tensor, weights: Tensor | None) -> Tensor:
    """For each row, the weighted sum of its items' rows of `table`."""
    options = {"per_sample_weights": weights, "include_last_offset": True, "mode": "sum"}
    return embedding_bag(v.items.long(), table, v.offsets, **options)  # type: ignore[arg-type]


def _unfused(
    v: Visible, missing_as: float | None, W: Tensor, a: Tensor, U: Tensor | None
) -> Tensor:
    v = _checked(v, W, missing_as)
    if not isinstance(v, Ratings):
        return dense.hidden_logits(v, W, a, missing_as, U)
    logits = a + _sum_rated(v, W.t(), v.values - missing_as if missing_as else v.values)
    if missing_as:
        logits = logits + missing_as * W.sum(1)
    return logits if U is None else logits + _sum_rated(v, U.t(), None)


def _has_kernel(v: Visible, W: Tensor, U: Tensor | None, missing_as: float | None) -> bool:
    if is_recording() or under_transform() or W.dtype in HALVES or autocasting(W):
        return False
    if isinstance(v, Ratings):
        values, fits = v.values, missing_as is not None
    else:
        values, fits = v, v.dim() == 2 and U is None
    return fits and W.is_cpu and values.is_cpu and not values.requires_grad and v.shape[0] > 0


def hidden_logits(
    v: Visible, W: Tensor, a: Tensor, U: Tensor | None, missing_as: float | None
) -> Tensor:
    if _has_kernel(v, W, U, missing_as):
        return fused.hidden_logits(
            partial(_unfused, v, missing_as), *as_batch(v, W), W, a, U, missing_as
        )
    return _unfused(v, missing_as, W, a, U)


def free_energy(model: Model, v: Visible) -> Tensor:
    W, a, b, U, missing_as = model
    logits, b = hidden_logits(v, W, a, U, missing_as), b.reshape(-1)
    if not isinstance(v, Ratings):
        visible = (v if missing_as is None else v.clamp_min(0)) @ b
    elif b.is_cpu:  # where embedding_bag's backward pass would take longer than all the rest
        terms = widened(b).index_select(0, v.items) * v.values.to(b.dtype)
        visible = terms.new_zeros(len(v)).index_add(0, v.users(), terms).to(b.dtype)
    else:
        visible = _sum_rated(v, b[:, None], v.values.to(b.dtype))[:, 0]
    return -visible - _softplus(logits).sum(-1)


def _blocks(count: int, width: int) -> Iterator[slice]:
    step = max(_BLOCK // width, 1)
    return (slice(start, start + step) for start in range(0, count, step))


@torch.no_grad()
def visible_logits(model: Model, hidden: Tensor, users: Tensor, items: Tensor) -> Tensor:
    """hidden[users] · W[:, items] + b[items], a block at a time."""
    logits = model.b.reshape(-1)[items]
    for block in _blocks(len(users), model.W.shape[0]):
        weights = model.W.t().index_select(0, items[block])
        logits[block] += weights.mul_(hidden.index_select(0, users[block])).sum(1)
    return logits


@torch.no_grad()
def pseudo_log_likelihood(model: Model, v: Visible) -> Tensor:
    v = _checked(v, model.W, model.missing_as)
    logits = hidden_logits(v, model.W, model.a, model.U, model.missing_as)
    totals = logits.new_zeros(logits.shape[:-1])
    logits = logits.reshape(-1, logits.shape[-1])
    if isinstance(v, Ratings):
        users, items, values = v.users(), v.items, v.values
    else:
        v = v.reshape(-1, v.shape[-1])
        users, items = dense.rated(v, model.missing_as).nonzero(as_tuple=True)
        values = v[users, items]
    active = _softplus(logits)
    for block in _blocks(len(users), logits.shape[1]):
        rows, columns, flip = users[block], items[block], 1 - 2 * values[block]
        flipped = _softplus(logits[rows] + flip[:, None] * model.W.t()[columns])
        drop = flip * model.b.reshape(-1)[columns] + (flipped - active[rows]).sum(1)
        totals.view(-1).index_add_(0, rows, logsigmoid(-drop))
    return totals


def _states(units: int, width: int, like: Tensor, name: str) -> Iterator[Tensor]:
    """Every binary vector of that length, in blocks."""
    if units > MAX_ENUMERATED_UNITS:
        raise ValueError(
            f"the exact likelihood sums over all states of {units} {name} units, but at most "
            f"{MAX_ENUMERATED_UNITS} are accepted; use pseudo_log_likelihood for larger models"
        )
    bits = torch.arange(units, device=like.device)
    for block in _blocks(2**units, width):
        numbers = torch.arange(block.start, min(block.stop, 2**units), device=like.device)
        yield (numbers[:, None] >> bits & 1).to(like.dtype)


def log_partition(model: Model, v: Visible | None = None) -> Tensor:
    hidden, visible = model.W.shape
    v = (
        model.W.new_zeros(visible)
        if v is None
        else dense.checked_visible(v, model.W, model.missing_as)
    )
    rated = dense.rated(v, model.missing_as)
    # Those of each row's own RBM.
    biases = _unfused(v.masked_fill(rated, 0), model.missing_as, model.W, model.a, model.U)
    mask, W, b = rated.to(v.dtype), model.W, model.b.reshape(-1)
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
