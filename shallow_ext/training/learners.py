"""How the trainer moves an RBM's weights. `rbm` samples, and `optimizer` steps.

After a change to `optimizer.parameters`, call `update`.
"""

import copy

import torch
from torch import Tensor

from shallow_ext._core.tensors import to_the_end
from shallow_ext._ops.layout import copy_weights, item_major_copy
from shallow_ext.layers.parameters import Sources
from shallow_ext.layers.rbm import RBM
from shallow_ext.optim.contrastive import ContrastiveOptimizer, Statistics
from shallow_ext.ratings import Ratings
from shallow_ext.training.adam import ByAdam
from shallow_ext.training.columns import measure_columns
from shallow_ext.training.group import ProcessGroup
from shallow_ext.training.recipe import Recipe
from shallow_ext.training.shard import Shard
from shallow_ext.visible import Visible


class WorkingCopy:
    """Trains item-major copies, on which a batch costs what its ratings cost."""

    def __init__(self, rbm: RBM, momentum: float, shrink: float) -> None:
        self._owner, self.rbm = rbm, copy.copy(rbm)
        copies = [item_major_copy(weight) for weight in rbm.weights()]
        vars(self.rbm).update(zip(rbm.weight_names(), copies, strict=True))
        self.optimizer = ContrastiveOptimizer(copies, rbm.missing_as, momentum, shrink)

    def update(self) -> None:
        """They are the weights themselves."""

    def load(self) -> None:
        _copy_all(self.optimizer.parameters, self._owner.weights())

    def store(self) -> None:
        to_the_end(lambda: _copy_all(self._owner.weights(), self.optimizer.parameters))


def _copy_all(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        copy_weights(target, source)


class ThroughSources:
    """For pruned or parametrized weights: the steps of `ContrastiveOptimizer`, on their sources."""

    def __init__(self, rbm: RBM, momentum: float, shrink: float) -> None:
        self.rbm, self.optimizer, self._momentum, self.shrink = rbm, self, momentum, shrink
        self._sources = Sources(rbm, rbm.weight_names())
        self.parameters = self._sources.tensors
        self.velocities = [torch.zeros_like(tensor) for tensor in self.parameters]

    def step(self, v0: Visible, vk: Visible, ph0: Tensor, phk: Tensor, rate: float) -> None:
        pushes = self.rbm.gradients(Statistics(v0, vk, ph0, phk), rate)
        for push, matrix in zip(pushes[::3], self.rbm.weights()[::3], strict=True):
            push.sub_(matrix, alpha=self.shrink)
        for velocity, push in zip(self.velocities, self._sources.gradients(pushes), strict=True):
            velocity.mul_(self._momentum).add_(push)
        self._sources.move(self.velocities)

    def catch_up(self, batch: Ratings | None = None) -> None:
        """No step is put off."""

    def load(self) -> None:
        """There is no copy."""

    store = update = load


def learner_for(
    rbm: RBM, recipe: Recipe, shard: Shard, group: ProcessGroup
) -> WorkingCopy | ThroughSources | ByAdam:
    if rbm.visible != "binary":
        columns = measure_columns(shard, group) if rbm.visible == "gaussian" else None
        return ByAdam(rbm, columns, recipe.momentum, recipe.weight_decay)
    kind = WorkingCopy if rbm.stores_its_weights() else ThroughSources
    return kind(rbm, recipe.momentum, recipe.rate * recipe.weight_decay)
