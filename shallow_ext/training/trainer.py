"""The training loop."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy
from tqdm import tqdm

from shallow_ext._core.ambient import isolated
from shallow_ext._core.checks import check_last_axis, check_shape
from shallow_ext._core.tensors import to_the_end
from shallow_ext.files import storage
from shallow_ext.files.atomic import PathLike
from shallow_ext.layers.parameters import refresh
from shallow_ext.layers.rbm import RBM
from shallow_ext.ratings import Ratings
from shallow_ext.training import phases
from shallow_ext.training.checkpoint import Checkpoint, describe, digest
from shallow_ext.training.group import ProcessGroup
from shallow_ext.training.learners import learner_for
from shallow_ext.training.recipe import Recipe
from shallow_ext.training.shard import Batch, Shard
from shallow_ext.visible import Visible

_LARGEST_WEIGHT = 1e6  # far past the point where every unit has saturated


class Epoch(NamedTuple):
    epoch: int  # from 1
    loss: float  # the mean |v0 - vk| over rated entries, averaged over batches
    validation_loss: float | None  # the log loss on the held-out ratings
    seconds: float


class _Run:
    """Everything that changes while an RBM trains."""

    def __init__(
        self, rbm: RBM, shard: Shard, recipe: Recipe, group: ProcessGroup, seed: int
    ) -> None:
        self.rbm, self.shard, self.recipe, self.group, self.seed = rbm, shard, recipe, group, seed
        self.learner = learner_for(rbm, recipe.momentum, recipe.rate * recipe.weight_decay)
        self.optimizer = self.learner.optimizer
        self.complete = shard.total_ratings == shard.total_users * rbm.nv and not recipe.implicit
        if rbm.missing_as is None and not self.complete:
            raise ValueError(
                "some entries are negative, which means not rated, so the RBM needs a number for "
                "missing_as; recode spins of ±1 to 0 and 1"
            )
        self.chains = shard.ratings.values.clone() if recipe.persistent else None
        self.history: list[Epoch] = []
        self.best: dict[str, Tensor] = {}

    def start(self) -> None:
        values = self.shard.ratings.values
        if not self.recipe.implicit and self.group.total((values != 1).count_nonzero()) == 0:
            raise ValueError(
                "every rated entry is 1, so there is nothing to learn. -1 means not rated: recode "
                "spins of ±1 to 0 and 1, or pass implicit=True to count what is not rated as 0"
            )
        if self.group.size > 1:
            self.rbm.load_state_dict(self.group.from_first(self._copy_of_weights()))
        wanted = self.recipe.biases_from_data
        if wanted or (wanted is None and not self.rbm.weights()[2].any()):  # or b has been trained
            shard = self.shard
            phases.set_biases(
                self.rbm, shard.ratings, shard.total_users, self.recipe.implicit, self.group
            )

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        tensors = storage.prefixed("rbm", self.rbm.state_dict()) | storage.prefixed(
            "best", self.best
        )
        tensors |= {f"velocity.{i}": v for i, v in enumerate(self.optimizer.velocities)}
        if self.chains is not None:
            tensors["chains"] = self.group.join([self.chains])[0].to(torch.uint8)
        return {"seed": self.seed, "history": self.history}, tensors

    def resume(self, saved: storage.Saved) -> None:
        self.seed = saved.settings["seed"]
        self.history = [Epoch(*epoch) for epoch in saved.settings["history"]]
        self.best = storage.under("best", saved.tensors)
        for index, velocity in enumerate(self.optimizer.velocities):
            velocity.copy_(saved.tensors[f"velocity.{index}"])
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

    def train_epoch(self, validation: Ratings | None, advance: Callable[[], object]) -> Epoch:
        started, number, recipe = time.perf_counter(), len(self.history), self.recipe
        # Each epoch's randomness follows from the seed alone, so a resumed run needs no more.
        random = np.random.default_rng([self.seed, number])
        generator = torch.Generator(self.rbm.W.device).manual_seed(int(random.integers(2**63)))
        users = self.shard.total_users
        order = torch.from_numpy(random.permutation(users) if recipe.shuffle else np.arange(users))
        self.optimizer.shrink = recipe.rate_in(number) * recipe.weight_decay
        losses = []
        for batch in self.shard.batches(order, recipe.batch_size):
            losses += self._train_batch(batch, recipe.rate_in(number), generator)
            advance()
        self.optimizer.catch_up()
        loss = torch.stack(losses).mean().item()
        self._check_weights(loss)
        self.learner.store()
        held_out = None if validation is None else self._log_loss(validation)
        self.history.append(Epoch(number + 1, loss, held_out, time.perf_counter() - started))
        if validation is not None and self._epochs_since_best() == 0:
            self.best = self._copy_of_weights()
        return self.history[-1]

    def _train_batch(self, batch: Batch, rate: float, generator: torch.Generator) -> list[Tensor]:
        """Returns the batch's loss, unless it has nothing rated."""
        rbm, recipe, optimizer = self.learner.rbm, self.recipe, self.optimizer
        reads_every_item = recipe.implicit or rbm.missing_as != 0
        optimizer.catch_up(None if reads_every_item else batch.ratings)
        if recipe.implicit:
            own = phases.implicit_phases(rbm, batch, recipe.k, generator)
        else:
            own = phases.masked_phases(rbm, batch, recipe.k, generator, self.complete, self.chains)
        v0, vk, ph0, phk = own.joined(self.group)
        if self.group.size > 1:
            optimizer.catch_up(v0)
        before, after = (phases.fastest_form(v, self.complete) for v in (v0, v0.with_values(vk)))
        optimizer.step(before, after, ph0, phk, rate if recipe.summed else rate / len(v0))
        return [torch.nn.functional.l1_loss(vk, v0.values)] if v0.nnz else []

    def _check_weights(self, loss: float) -> None:
        weights = self.learner.rbm.weights()
        extremes = [float(end) for weight in weights for end in weight.t().aminmax()]
        if not math.isfinite(loss) or not all(abs(end) < _LARGEST_WEIGHT for end in extremes):
            raise FloatingPointError(
                f"training diverged in epoch {len(self.history) + 1}: a weight is NaN or beyond "
                f"±{_LARGEST_WEIGHT:g}. Start from finite weights, with a rate below "
                f"{self.recipe.rate:g} or less momentum"
            )

    def _log_loss(self, validation: Ratings) -> float:
        liked = self.learner.rbm.predict(self.shard.ratings, validation.users(), validation.items)
        losses = binary_cross_entropy(liked, validation.values, reduction="none")
        return self.group.join([losses])[0].mean().item()


def _as_ratings(name: str, data: Visible, rbm: RBM) -> Ratings:
    ratings = data if isinstance(data, Ratings) else Ratings.from_dense(data)
    check_last_axis(name, ratings.shape, rbm.nv, "items, as the RBM does")
    return ratings.to(rbm.W.device, rbm.W.dtype)


@isolated
def train_rbm(
    rbm: RBM,
    ratings: Visible,
    recipe: Recipe | None = None,
    *,
    validation: Visible | None = None,
    seed: int | None = None,
    checkpoint: PathLike | None = None,
    sharded: bool = False,
    progress: bool | None = None,
    on_epoch: Callable[[Epoch], object] | None = None,
    **settings: Any,
) -> list[Epoch]:
    """Trains `rbm` in place, on its own device, and returns the history.

    `settings` override fields of `recipe`. With `validation`, held-out ratings of the same users,
    training stops when their log loss stops falling, and the best weights are kept. `checkpoint`
    names a file to write after each epoch, and to resume from if it exists. The progress bar shows
    if `progress` is true, or if it is None and standard error is a terminal.

    Under torch.distributed every rank must call this. Each passes all the ratings or, if `sharded`,
    only its own users'. All end with the weights that one process would have found.
    """
    recipe, group = dataclasses.replace(recipe or Recipe(), **settings), ProcessGroup(rbm.W.device)
    if recipe.implicit and (rbm.missing_as != 0 or rbm.U is not None or validation is not None):
        raise ValueError("implicit needs missing_as=0, no conditional weights and no validation")
    ratings = _as_ratings("ratings", ratings, rbm)
    if validation is not None:
        validation = _as_ratings("validation", validation, rbm)
        check_shape("validation", validation, *ratings.shape)
    group.require_same(
        "the RBM's shape or the settings",
        f"{describe(rbm)} {recipe} {sharded} {validation is None}",
    )
    if group.size > 1 and not sharded:
        tables = [ratings] + ([] if validation is None else [validation])
        advice = "; give every rank the same ratings in the same order, or pass sharded=True"
        group.require_same("the ratings", digest(tables).hex(), advice)
    shard = Shard(ratings, group, sharded)
    if shard.total_ratings == 0:
        raise ValueError("ratings has nothing rated, so there is nothing to train on")
    if validation is not None:
        validation = validation[shard.rows]
        if group.total(torch.tensor(validation.nnz, device=validation.device)) == 0:
            raise ValueError("validation has nothing rated")
    chosen_seed = int(torch.randint(2**63 - 1, ())) if seed is None else int(seed) % 2**64
    tables = [shard.ratings] + ([] if validation is None else [validation])
    file = None if checkpoint is None else Checkpoint(checkpoint, rbm, recipe, tables, group)
    # Weights that were made in inference mode can be written only there.
    with torch.inference_mode(any(map(Tensor.is_inference, rbm.parameters()))), torch.no_grad():
        run = _Run(rbm, shard, recipe, group, group.from_first(chosen_seed))
        if file and (saved := file.read(None if seed is None else run.seed)):
            with storage.blaming(file.path):
                run.resume(saved)
        else:
            run.start()
        _train(run, validation, file, progress, on_epoch)
    refresh(rbm)
    return run.history


def _train(
    run: _Run,
    validation: Ratings | None,
    file: Checkpoint | None,
    progress: bool | None,
    on_epoch: Callable[[Epoch], object] | None,
) -> None:
    batches = math.ceil(run.shard.total_users / run.recipe.batch_size)
    hidden = True if run.group.rank else None if progress is None else not progress
    done, total = len(run.history) * batches, run.recipe.epochs * batches
    run.learner.load()
    with tqdm(initial=done, total=total, unit="batch", disable=hidden, leave=False) as bar:
        while not run.is_over():
            epoch = run.train_epoch(validation, bar.update)
            bar.set_postfix(epoch=epoch.epoch, loss=epoch.loss, refresh=False)
            if file:
                file.write(*run.state())
            if on_epoch:
                on_epoch(epoch)
                run.learner.load()  # it may have changed the weights
    if run.best:
        to_the_end(lambda: run.rbm.load_state_dict(run.best))
