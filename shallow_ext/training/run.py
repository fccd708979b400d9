"""Everything that changes while an RBM trains, and one epoch of it."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from shallow_ext.files import storage
from shallow_ext.layers.likelihood import visible_logits
from shallow_ext.layers.rbm import RBM
from shallow_ext.ratings import Ratings
from shallow_ext.training import phases
from shallow_ext.training.columns import set_biases
from shallow_ext.training.group import ProcessGroup
from shallow_ext.training.learners import learner_for
from shallow_ext.training.recipe import Recipe
from shallow_ext.training.shard import Batch, Shard

_LARGEST_WEIGHT = 1e6  # far past the point where every unit has saturated
# Ratings that a rank takes between two averagings, so that those cost about a tenth of the time.
_RATINGS_PER_SLOT, _RATINGS_PER_MESSAGE = 50, 50_000
_DENSE_GAIN = 5  # how much sooner an entry of a complete batch is done


class Epoch(NamedTuple):
    epoch: int  # from 1
    loss: float  # the mean |v0 - vk| over rated entries, or the share that differ if categorical
    validation_loss: float | None  # the log loss on the held-out ratings
    seconds: float


class Run:
    """Several ranks each train on their own users, and average their weights now and then."""

    def __init__(
        self, rbm: RBM, shard: Shard, recipe: Recipe, group: ProcessGroup, seed: int
    ) -> None:
        self.rbm, self.shard, self.recipe, self.group, self.seed = rbm, shard, recipe, group, seed
        self.complete = shard.is_complete() and not recipe.implicit
        if rbm.missing_as is None and not self.complete:
            raise ValueError(
                "some entries are negative, which means not rated, so the RBM needs a number for "
                "missing_as; recode spins of ±1 to 0 and 1"
            )
        self.learner = learner_for(rbm, recipe, shard, group)
        self.optimizer = self.learner.optimizer
        # Two batches at once at twice the rate go as far as two in turn. More could diverge.
        self.stride = min(
            group.size,
            2,
            math.ceil(shard.total_users / recipe.batch_size),
        )
        self.batches = math.ceil(shard.total_users / (self.stride * recipe.batch_size))
        self.chains = shard.ratings.values.clone() if recipe.persistent else None
        self.history: list[Epoch] = []
        self.best: dict[str, Tensor] = {}

    def start(self) -> None:
        values, implicit = self.shard.ratings.values, self.recipe.implicit
        needs_both = self.rbm.visible == "binary" and not implicit
        if needs_both and self.group.total((values != 1).count_nonzero()) == 0:
            raise ValueError(
                "every rated entry is 1, so there is nothing to learn. -1 means not rated: recode "
                "spins of ±1 to 0 and 1, or pass implicit=True to count what is not rated as 0"
            )
        if self.group.size > 1:
            self.rbm.load_state_dict(self.group.from_rank(0, self._copy_of_weights()))
        wanted = self.recipe.biases_from_data
        if wanted or (wanted is None and not self.rbm.weights()[2].any()):  # or b has been trained
            set_biases(self.rbm, self.shard, implicit, self.group)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        tensors = storage.prefixed("rbm", self.rbm.state_dict()) | storage.prefixed(
            "best", self.best
        )
        for index, velocity in enumerate(self.optimizer.velocities):
            of_all = self.group.join([velocity[None].to(self.shard.ratings.device)])[0]
            tensors |= {_velocity(index, rank): own for rank, own in enumerate(of_all)}
        if self.chains is not None:
            chains = self.group.join([self.chains])[0]
            tensors["chains"] = chains.to(torch.uint8) if self.rbm.visible == "binary" else chains
        return {"seed": self.seed, "history": self.history}, tensors

    def resume(self, saved: storage.Saved) -> None:
        self.seed = saved.settings["seed"]
        self.history = [Epoch(*epoch) for epoch in saved.settings["history"]]
        self.best = storage.under("best", saved.tensors)
        for index, velocity in enumerate(self.optimizer.velocities):
            shared = saved.tensors[_velocity(index, 0)]  # all that a run with shared steps saved
            velocity.copy_(saved.tensors.get(_velocity(index, self.group.rank), shared))
        if self.chains is not None:
            self.chains.copy_(
                saved.tensors["chains"][self.shard.first_rating :][: len(self.chains)]
            )
        self.rbm.load_state_dict(storage.under("rbm", saved.tensors))

    def is_over(self) -> bool:
        return (
            len(self.history) >= self.recipe.epochs
            or self._epochs_since_best() >= self.recipe.patience
        )

    def _epochs_since_best(self) -> int:
        losses = [e.validation_loss for e in self.history if e.validation_loss is not None]
        return len(losses) - 1 - losses.index(min(losses)) if losses else 0

    def _copy_of_weights(self) -> dict[str, Tensor]:
        return {name: t.to("cpu", copy=True) for name, t in self.rbm.state_dict().items()}

    def _averagings(self) -> int:
        """In an epoch."""
        work = self.shard.total_ratings / self.group.size / (_DENSE_GAIN if self.complete else 1)
        cost = _RATINGS_PER_SLOT * self.shard.ratings.shape[1] + _RATINGS_PER_MESSAGE
        return min(max(int(work / cost), 1), self.batches) if self.group.size > 1 else 1

    def train_epoch(self, validation: Ratings | None, advance: Callable[[], object]) -> Epoch:
        started, number, recipe = time.perf_counter(), len(self.history), self.recipe
        # Each epoch's randomness follows from the seed alone, so a resumed run needs no more.
        random = np.random.default_rng([self.seed, number])
        generator = torch.Generator(self.rbm.W.device).manual_seed(int(random.integers(2**63)))
        users, size = self.shard.total_users, self.stride * recipe.batch_size
        order = torch.from_numpy(random.permutation(users) if recipe.shuffle else np.arange(users))
        rate, averagings = recipe.rate_in(number), self._averagings()
        self.optimizer.shrink = self.stride * rate * recipe.weight_decay
        losses = [self.shard.ratings.values.new_zeros(0)]
        for index, batch in enumerate(self.shard.batches(order, size)):
            if rows := len(batch.ratings):
                whole = min(size, users - index * size)  # of which these rows stand for all
                per_row = rate * (whole / rows) if recipe.summed else self.stride * rate / rows
                losses += self._train_batch(batch, per_row, generator)
            if (index + 1) * averagings // self.batches > index * averagings // self.batches:
                self._average()
            advance()
        loss = self.group.join([torch.cat(losses)])[0].mean().item()
        self._check_weights(loss)
        self.learner.store()
        held_out = None if validation is None else self._log_loss(validation)
        self.history.append(Epoch(number + 1, loss, held_out, time.perf_counter() - started))
        if validation is not None and self._epochs_since_best() == 0:
            self.best = self._copy_of_weights()
        return self.history[-1]

    def _average(self) -> None:
        self.optimizer.catch_up()
        self.group.average(
            self.optimizer.parameters, len(self.shard.ratings) / self.shard.total_users
        )
        self.learner.update()

    def _train_batch(self, batch: Batch, rate: float, generator: torch.Generator) -> list[Tensor]:
        """`rate` is for the summed gradient. Returns the loss, unless nothing is rated."""
        rbm, recipe, optimizer = self.learner.rbm, self.recipe, self.optimizer
        reads_every_item = recipe.implicit or rbm.missing_as != 0
        optimizer.catch_up(None if reads_every_item else batch.ratings)
        if recipe.implicit:
            v0, vk, ph0, phk = phases.implicit_phases(rbm, batch, recipe.k, generator)
        else:
            v0, vk, ph0, phk = phases.masked_phases(
                rbm, batch, recipe.k, generator, self.complete, self.chains
            )
        before, after = (phases.fastest_form(v, self.complete) for v in (v0, v0.with_values(vk)))
        optimizer.step(before, after, ph0, phk, rate)
        if v0.nnz == 0:
            return []
        gaps = (vk - v0.values).abs_()
        return [(gaps.clamp_max_(1) if rbm.visible == "categorical" else gaps).mean(0, True)]

    def _check_weights(self, loss: float) -> None:
        # Adam's own numbers, since Gaussian units' weights are in the data's units.
        by_adam = self.rbm.visible != "binary"
        weights = (
            self.optimizer.parameters if by_adam else [w.t() for w in self.learner.rbm.weights()]
        )
        extremes = [float(end) for weight in weights for end in weight.aminmax()]
        if not math.isfinite(loss) or not all(abs(end) < _LARGEST_WEIGHT for end in extremes):
            raise FloatingPointError(
                f"training diverged in epoch {len(self.history) + 1}: a weight is NaN or beyond "
                f"±{_LARGEST_WEIGHT:g}. Start from finite weights, with a rate below "
                f"{self.recipe.rate:g} or less momentum"
            )

    def _log_loss(self, validation: Ratings) -> float:
        rbm, items = self.learner.rbm, validation.items
        W, _, b, *_ = rbm.weights()
        fields = visible_logits(rbm(self.shard.ratings), W, b, validation.users(), items)
        losses = rbm.units().of_items(items).log_loss(fields, validation.values)
        return self.group.join([losses])[0].mean().item()


def _velocity(index: int, rank: int) -> str:
    return f"velocity.{index}" + (f".{rank}" if rank else "")
