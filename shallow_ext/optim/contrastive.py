"""The contrastive-divergence update, with momentum and weight decay."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from shallow_ext._core.library import operator, use_kernels
from shallow_ext._core.precision import HALVES
from shallow_ext._core.tensors import blocks, to_the_end, write_all
from shallow_ext._ops.batches import renumbered
from shallow_ext._ops.layout import is_item_major, item_major_copy
from shallow_ext.ratings import Ratings
from shallow_ext.reference.rbm import add_contrastive_gradients
from shallow_ext.visible import Visible, checked_visible

_catch_up, _sparse_update = operator("catch_up"), operator("contrastive_update")
_dense_update = operator("dense_update")

# Ctrl-C waits for a kernel that writes weights, so each gets a small part of a second's work.
_MOST_PRODUCTS = 2**31
_SPARSE_COST = 8  # of a product at a rated entry, beside one in a dense tile
_MOST_DENSE = 2**22  # entries of a batch that torch takes at once


class Statistics(NamedTuple):
    """A batch and its chain's end, with the hidden probabilities of both."""

    v0: Visible
    vk: Visible
    ph0: Tensor
    phk: Tensor

    def rows(self, block: slice) -> "Statistics":
        return Statistics(self.v0[block], self.vk[block], self.ph0[block], self.phk[block])

    def is_sparse(self) -> bool:
        return isinstance(self.v0, Ratings) and isinstance(self.vk, Ratings)

    def products(self) -> int:
        v0, hidden = self.v0, self.ph0.shape[1]
        if isinstance(v0, Ratings) and self.is_sparse():
            return _SPARSE_COST * v0.nnz * hidden
        return v0.shape[0] * v0.shape[1] * hidden

    def for_sparse_kernel(self) -> tuple[Tensor, ...]:
        v0, vk, ph0, phk = self
        assert isinstance(v0, Ratings)
        assert isinstance(vk, Ratings)
        return v0.values.to(ph0.dtype), v0.offsets, v0.items, vk.values.to(ph0.dtype), ph0, phk


def _is_fused(W: Tensor) -> bool:
    return use_kernels(W) and W.dtype not in HALVES


def _has_kernel(targets: Sequence[Tensor], batch: Statistics) -> bool:
    """Whether one takes this batch, and these tensors as they lie."""
    W, a, b = targets[:3]
    if not (_is_fused(W) and a.is_contiguous() and b.is_contiguous()):
        return False
    forms = isinstance(batch.v0, Ratings), isinstance(batch.vk, Ratings)
    if not all(forms) and (any(forms) or not W.is_cpu or len(targets) > 3):
        return False
    conditional = targets[3:]
    if is_item_major(W):
        return all(map(is_item_major, conditional))
    return W.is_cpu and W.is_contiguous() and all(map(Tensor.is_contiguous, conditional))


def _run_kernel(
    targets: Sequence[Tensor], batch: Statistics, missing_as: float | None, rate: float
) -> None:
    if batch.is_sparse():
        _sparse_update(*batch.for_sparse_kernel(), missing_as, rate, targets, [], None, 0, 0.0, 0.0)
    else:
        _dense_update(*batch, missing_as, rate, targets)


def add_gradients(
    targets: Sequence[Tensor], batch: Statistics, missing_as: float | None, rate: float
) -> None:
    """Adds `rate` times the summed gradient to [W, a, b] or [W, a, b, U], by blocks of rows."""
    rows, W = batch.ph0.shape[0], targets[0]
    if _has_kernel(targets, batch):
        if batch.products() <= _MOST_PRODUCTS:
            return _run_kernel(targets, batch, missing_as, rate)
        for block in blocks(rows, batch.products() // rows, max(_MOST_PRODUCTS, 64 * W.numel())):
            _run_kernel(targets, batch.rows(block), missing_as, rate)
        return None
    for block in blocks(rows, W.shape[1], _MOST_DENSE):
        part = batch.rows(block)
        v0, vk = (checked_visible(v, W, missing_as) for v in part[:2])
        v0, vk = (v.to_dense() if isinstance(v, Ratings) else v for v in (v0, vk))
        add_contrastive_gradients(targets, v0, vk, part.ph0, part.phk, missing_as, rate)
    return None


def update_whole(weights: Sequence[Tensor], batch: Statistics, missing_as: float | None) -> None:
    """One step at rate 1, in place. After an error or Ctrl-C it is all made, or none of it."""
    if batch.products() <= _MOST_PRODUCTS and _has_kernel(weights, batch):
        # The kernel writes behind autograd's back; a graph that saved these must notice.
        torch.autograd.graph.increment_version(weights)
        _run_kernel(weights, batch, missing_as, 1.0)
    elif batch.is_sparse() and missing_as == 0:
        _update_rated_columns(weights, batch)
    else:
        copies = [item_major_copy(w) if batch.is_sparse() else w.detach().clone() for w in weights]
        add_gradients(copies, batch, missing_as, 1.0)
        write_all(weights, copies)


def _update_rated_columns(weights: Sequence[Tensor], batch: Statistics) -> None:
    """No other item has a gradient, so this costs what the ratings cost."""
    v0, vk, ph0, phk = batch
    assert isinstance(v0, Ratings)
    assert isinstance(vk, Ratings)
    if v0.nnz == 0:
        return write_all([weights[1]], [weights[1].detach() + (ph0 - phk).sum(0)])
    items, places = v0.items.long().unique(return_inverse=True)
    v0 = renumbered(v0, places, len(items))
    columns = [slice(None) if index == 1 else items for index in range(len(weights))]
    weights = [weight.detach() for weight in weights]
    copies = [item_major_copy(w[..., at]) for w, at in zip(weights, columns, strict=True)]
    add_gradients(copies, Statistics(v0, v0.with_values(vk.values), ph0, phk), 0.0, 1.0)

    def write() -> None:
        for weight, at, copy in zip(weights, columns, copies, strict=True):
            weight[..., at] = copy

    return to_the_end(write)


class ContrastiveOptimizer:
    """Moves [W, a, b] or [W, a, b, U] in place. Each step is

        velocity = momentum * velocity + rate * gradient - shrink * weight;  weight += velocity

    with the gradient summed over the batch, and no shrinking of the biases.

    With item-major weights, a step on `Ratings` touches only the batch's items. The others' steps,
    which have no gradient, are owed, and are later taken all at once. So call `catch_up` before
    reading any weights.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        missing_as: float | None,
        momentum: float = 0.0,
        shrink: float = 0.0,
    ) -> None:
        self.parameters = [parameter.detach() for parameter in parameters]
        self.missing_as, self.momentum, self.shrink = missing_as, momentum, shrink
        W = parameters[0]
        self._lazy = _is_fused(W) and all(map(is_item_major, parameters[::3]))
        self._steps = 0  # taken lazily since everything was last up to date
        self.velocities: list[Tensor] = []
        self._last_step: Tensor | None = None
        if momentum or shrink:
            self.velocities = [torch.zeros_like(parameter) for parameter in parameters]
            self._last_step = W.new_zeros(W.shape[1], dtype=torch.int32)

    def catch_up(self, batch: Ratings | None = None) -> None:
        """Brings the weights that this batch reads up to date, or all of them."""
        if self._last_step is None or self._steps == 0:
            return
        _catch_up(None if batch is None else batch.items, *self._state())
        if batch is None:
            self._last_step.zero_()
            self._steps = 0

    def step(self, v0: Visible, vk: Visible, ph0: Tensor, phk: Tensor, rate: float) -> None:
        """The items of v0 must be up to date."""
        batch = Statistics(v0, vk, ph0, phk)
        if self._lazy and batch.is_sparse() and batch.products() <= _MOST_PRODUCTS:
            _sparse_update(*batch.for_sparse_kernel(), self.missing_as, rate, *self._state())
            self._steps += 1
            return
        if not self.velocities:
            add_gradients(self.parameters, batch, self.missing_as, rate)
            return
        self.catch_up()
        for velocity in self.velocities:
            velocity.mul_(self.momentum)
        for velocity, matrix in zip(self.velocities[::3], self.parameters[::3], strict=True):
            velocity.sub_(matrix, alpha=self.shrink)
        add_gradients(self.velocities, batch, self.missing_as, rate)
        for velocity, parameter in zip(self.velocities, self.parameters, strict=True):
            parameter.add_(velocity)

    def _state(self) -> tuple[object, ...]:
        state = (self.parameters, self.velocities, self._last_step)
        return *state, self._steps, self.momentum, self.shrink
