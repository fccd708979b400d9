"""Samples, imputations and log Z, from chains that cool from beta = 0, where the law is uniform.

Their importance weights (Neal 2001) keep modes in their true proportions, also once no chain can
cross between them. The weights are those of the hidden units alone, with the visible ones summed
out, since a Gaussian unit has no law at beta = 0.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from shallow_ext._core.checks import check_counts, check_mask
from shallow_ext._core.precision import widened, without_autocast
from shallow_ext._core.tensors import blocks
from shallow_ext._ops.layout import item_major_copy
from shallow_ext._ops.unit_chain import run_chain
from shallow_ext.chain import Chain
from shallow_ext.ratings import Ratings
from shallow_ext.reference import rbm as plain
from shallow_ext.units import Binary, units_of
from shallow_ext.visible import Visible, check_visible_type, checked_values

_STEPS_PER_RUNG = 5  # weighing costs as much as these
_FEWEST_RUNGS = 20
_FEWEST_CHAINS = 256  # that a sample is taken from
_MOST_FIELDS = 2**23  # held at once


class Estimate(NamedTuple):
    value: Tensor
    error: Tensor  # one standard error


class FullModel:
    """An RBM with every unit present, in float32 or float64."""

    def __init__(
        self, W: Tensor, a: Tensor, b: Tensor, U: Tensor | None, log_sigma: Tensor | None
    ) -> None:
        W, a, self.b = (widened(tensor.detach()) for tensor in (W, a, b))
        self.W = item_major_copy(W.flatten(1)).view(W.shape)
        self.a = a.reshape(1, -1) + (0 if U is None else widened(U.detach()).sum(1))
        self.units = units_of(
            W, self.b, log_sigma if log_sigma is None else widened(log_sigma.detach()), 0.0
        )

    def width(self) -> int:
        """Of a chain's state."""
        return len(self.W) + self.b.numel()


class _Population:
    """Some chains for each row of `biases`. Only the `free` units exist for them."""

    def __init__(
        self,
        model: FullModel,
        chains: int,
        generator: Generator | None,
        biases: Tensor | None = None,
        free: Tensor | None = None,
    ) -> None:
        self.model, self.generator, self.beta = model, generator, 0.0
        self.biases, self.free = (model.a if biases is None else biases)[:, None], free
        groups, (hidden, visible) = len(self.biases), model.W.shape[:2]
        self.v = model.W.new_zeros(groups, chains, visible)
        if free is not None:
            self.v.masked_fill_(~free[:, None], model.units.mark)
        self.h = self._uniforms(groups, chains, hidden).round()
        self.log_weights = self.h.new_zeros(groups, chains)
        self.shared_gains: list[Tensor] = []

    def _uniforms(self, *shape: int) -> Tensor:
        return self.v.new_empty(shape).uniform_(generator=self.generator)

    def fields(self) -> Tensor:
        return plain.fields_of(self.h, self.model.W, self.model.b)

    def cool(self, steps: int) -> Iterator[None]:
        """To beta = 1. It yields each time that the weights have changed."""
        rungs = min(steps, max(steps // _STEPS_PER_RUNG, _FEWEST_RUNGS))
        # Squares, since the energy varies most while the chains are hot.
        for before, after in pairwise(range(rungs + 1)):
            self._weigh((after / rungs) ** 2)
            yield
            self.move(steps * after // rungs - steps * before // rungs)

    def _weigh(self, beta: float) -> None:
        units = self.model.units
        fields = plain.fields_of(self.h, self.model.W, units.partition_bias(self.model.b))
        gains = units.log_partition(fields, beta).sub_(units.log_partition(fields, self.beta))
        if self.free is not None:
            gains *= self.free[:, None]
        gains = gains.sum(2) + (beta - self.beta) * (self.h * self.biases).sum(2)
        # Only their differences need digits, so what they share is kept apart.
        shared = gains.mean(1, keepdim=True)
        self.log_weights += gains - shared
        self.shared_gains.append(shared)
        self.beta = beta

    def move(self, steps: int) -> None:
        model = self.model
        a = self.biases if len(self.biases) == 1 else self.biases.expand_as(self.h)
        beta = torch.full_like(self.log_weights, self.beta)
        chain = Chain(model.units, self.v, model.W, a, model.b, None, steps, None, beta, self.h)
        self.v, _, _, self.h = run_chain(chain, self.generator)

    def resample(self, below: float) -> None:
        """In the groups whose weights leave less than that share of their chains effective."""
        weights, chains = self.log_weights.softmax(1), self.h.shape[1]
        order = torch.arange(chains, device=self.h.device)
        marks = (order + self._uniforms(len(weights), 1)) / chains  # evenly spaced: least noise
        chosen = torch.searchsorted(weights.cumsum(1), marks).clamp_max(chains - 1)
        uneven = below * chains * weights.square().sum(1, keepdim=True) > 1
        self.h = self.h.take_along_dim(chosen.where(uneven, order)[..., None], 1)
        self.log_weights = self.log_weights.masked_fill(uneven, 0)

    def cool_and_resample(self, steps: int) -> None:
        for _ in self.cool(steps):
            self.resample(0.5)


@without_autocast
@torch.no_grad()
def sample(
    W: Tensor, *rest: Tensor | None, n: int, steps: int, generator: Generator | None
) -> Tensor:
    """`W` and `rest` are those of `FullModel`."""
    check_counts(0, n=n)
    check_counts(2, steps=steps)
    model = FullModel(W, *rest)  # type: ignore[arg-type]
    found, settling = [model.W.new_empty(0, W.shape[1])], max(steps // 5, 1)
    for block in blocks(n, model.width(), max(_MOST_FIELDS, _FEWEST_CHAINS * model.width())):
        count = len(range(n)[block])
        population = _Population(model, max(count, _FEWEST_CHAINS), generator)
        population.cool_and_resample(steps - settling)
        population.resample(math.inf)
        population.move(settling)  # copies of one chain part again
        v = population.v[0]
        found.append(v[torch.randperm(len(v), generator=generator, device=v.device)[:count]])
    return torch.cat(found).to(model.W.dtype if W.dim() == 3 else W.dtype)


@without_autocast
@torch.no_grad()
def estimate_log_partition(
    W: Tensor, *rest: Tensor | None, steps: int, chains: int, generator: Generator | None
) -> Estimate:
    check_counts(1, steps=steps)
    check_counts(2, chains=chains)
    population = _Population(model := FullModel(W, *rest), chains, generator)  # type: ignore[arg-type]
    start = len(W) * math.log(2) + model.units.log_partition(model.b, 0).sum()
    for _ in population.cool(steps):
        pass
    logs = population.log_weights[0]
    value = start + torch.cat(population.shared_gains).sum() + logs.logsumexp(0) - math.log(chains)
    # The jackknife, which grows as it should where one chain has nearly all the weight.
    none = logs.new_full((1,), -math.inf)
    earlier, later = (torch.cat([none, part.logcumsumexp(0)[:-1]]) for part in (logs, logs.flip(0)))
    return Estimate(value, earlier.logaddexp(later.flip(0)).std(correction=0) * (chains - 1) ** 0.5)


def _known_and_missing(
    model: FullModel, v: Visible, W: Tensor, missing: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The dense values, with 0 where they are missing, and the mask of those."""
    units = model.units
    check_visible_type("v", v)
    if isinstance(v, Ratings):
        v = v.to_dense(units.name).to(v.dtype if W.dim() == 3 else W.dtype)
    gaps = units.missing(v)
    if missing is not None:
        check_mask("missing", missing, v)
        gaps = gaps | missing
    return checked_values(units, v.masked_fill(gaps, 0), W), gaps


@without_autocast
@torch.no_grad()
def impute(
    W: Tensor,
    *rest: Tensor | None,
    v: Visible,
    missing: Tensor | None,
    steps: int,
    chains: int | None,
    generator: Generator | None,
) -> Tensor:
    model = FullModel(W, *rest)  # type: ignore[arg-type]
    known, gaps = _known_and_missing(model, v, W, missing)
    values, gaps = widened(known).reshape(-1, W.shape[1]), gaps.reshape(-1, W.shape[1])
    if chains is None:
        chains = min(max(_MOST_FIELDS // 2 // max(len(values) * model.width(), 1), 8), 1024)
    check_counts(2, steps=steps)
    check_counts(1, chains=chains)
    units, snapshots = model.units, max(steps // 2 // _STEPS_PER_RUNG, 1)
    out = (
        plain.inputs_of(units, values)[0].view(-1, *W.shape[1:]) if W.dim() == 3 else values.clone()
    )
    for rows in blocks(len(values), chains * model.width(), _MOST_FIELDS):
        # The known entries only shift the hidden biases of a row's own RBM.
        given = values[rows].masked_fill(gaps[rows], 0 if isinstance(units, Binary) else units.mark)
        biases = plain.unit_logits(units, given, model.W, model.a, None)
        population = _Population(model, chains, generator, biases, gaps[rows])
        population.cool_and_resample(steps // 2)
        weights, means = population.log_weights.softmax(1) / snapshots, torch.zeros_like(out[rows])
        for _ in range(snapshots):
            population.move(_STEPS_PER_RUNG)
            means += torch.einsum("gc,gc...->g...", weights, units.means(population.fields()))
        out[rows] = means.where(gaps[rows].view(*gaps[rows].shape, *[1] * (W.dim() - 2)), out[rows])
    return out.view(*known.shape, *W.shape[2:]).to(W.dtype)
