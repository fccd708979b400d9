"""A small RBM's exact log Z, as a sum over all the states of one layer."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from shallow_ext._core.precision import without_autocast
from shallow_ext._core.tensors import blocks
from shallow_ext.layers.likelihood import Model, units_in
from shallow_ext.ratings import Ratings
from shallow_ext.reference import rbm as plain
from shallow_ext.reference.rbm import BLOCK
from shallow_ext.units import Gaussian, Units, exact_softplus
from shallow_ext.visible import Visible, checked_values

MAX_ENUMERATED_UNITS = 24


def _states(units: int, base: int, width: int, like: Tensor, name: str) -> Iterator[Tensor]:
    """Every vector of that many digits, in blocks."""
    if units > MAX_ENUMERATED_UNITS or base**units > 2**MAX_ENUMERATED_UNITS:
        raise ValueError(
            f"the exact likelihood sums over all states of {units} {name} units, but at most "
            f"{MAX_ENUMERATED_UNITS} binary ones are accepted; for larger models use "
            "estimate_log_partition, or pseudo_log_likelihood"
        )
    places = base ** torch.arange(units, device=like.device)
    for block in blocks(base**units, width, BLOCK):
        numbers = torch.arange(block.start, min(block.stop, base**units), device=like.device)
        yield (numbers[:, None] // places % base).to(like.dtype)


@without_autocast
def log_partition(v: Visible | None, *model: Model) -> Tensor:
    W, units = model[0], units_in(*model)
    v = checked_values(units, W.new_zeros(W.shape[1]) if v is None else v, W)
    if not isinstance(v, Ratings):
        return _enumerated(units, v, *model[:4])
    # Only a block of rows is ever dense.
    parts = (v[rows].to_dense(units.name) for rows in blocks(max(len(v), 1), W.shape[1], 8 * BLOCK))
    return torch.cat([_enumerated(units, part, *model[:4]) for part in parts])


def _enumerated(
    units: Units, v: Tensor, W: Tensor, a: Tensor, b: Tensor, U: Tensor | None
) -> Tensor:
    (hidden, visible), base = W.shape[:2], max(units.states, 2)
    mask = (~units.missing(v)).to(W.dtype)
    # Those of each row's own RBM.
    biases = plain.resting_logits(units, v, W, a.reshape(-1), U).expand(*v.shape[:-1], hidden)
    total = biases.new_full(biases.shape[:-1], -torch.inf)
    if isinstance(units, Gaussian) or hidden <= visible * math.log2(base):
        for h in _states(hidden, 2, b.numel() + total.numel(), W, "hidden"):
            fields = plain.fields_of(h, W, units.partition_bias(b))
            terms = biases @ h.t() + mask @ units.log_partition(fields).t()
            total = total.logaddexp(terms.logsumexp(-1))
        return total
    slots = mask.repeat_interleave(units.states, -1).unsqueeze(-2)
    for states in _states(
        visible, base, (hidden + b.numel()) * max(total.numel(), 1), W, "visible"
    ):
        inputs = slots * plain.inputs_of(units, states)[0]
        logits = biases.unsqueeze(-2) + inputs @ W.flatten(1).t()
        terms = inputs @ b.reshape(-1) + exact_softplus(logits).sum(-1)
        # A row's RBM has no units for the items it did not rate. The least float, not -inf, keeps
        # the gradient of a block with no possible state from being NaN.
        impossible = (1 - mask) @ states.t() > 0
        total = total.logaddexp(
            terms.masked_fill(impossible, torch.finfo(W.dtype).min).logsumexp(-1)
        )
    return total
