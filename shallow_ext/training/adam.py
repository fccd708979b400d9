"""How the trainer moves Gaussian and categorical units' weights, whose gradients differ too much in
size for one rate to serve: by Adam.
"""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from shallow_ext._core.precision import widened
from shallow_ext._core.tensors import untracked, write_all
from shallow_ext.layers.parameters import Sources, is_frozen
from shallow_ext.layers.rbm import RBM
from shallow_ext.optim.contrastive import Statistics
from shallow_ext.ratings import Ratings
from shallow_ext.training.columns import Columns
from shallow_ext.units import Gaussian
from shallow_ext.visible import Visible

NARROWEST = 0.1  # of a column's spread. On a constant column the likelihood has no maximum.


class _WorkingCopy:
    """The weights as they are, in float32 or float64."""

    def __init__(self, rbm: RBM) -> None:
        self._owner, self.rbm = rbm, copy.copy(rbm)
        self.tensors = [widened(weight.detach()).clone() for weight in rbm.weights()]
        self.update()

    def _to_weights(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        return tensors

    def _from_weights(self, weights: Sequence[Tensor]) -> Sequence[Tensor]:
        return weights

    def gradients(self, given: Sequence[Tensor]) -> Sequence[Tensor]:
        """From those of the weights to those of `tensors`."""
        return given

    def update(self) -> None:
        """After `tensors` have moved."""
        vars(self.rbm).update(
            zip(self.rbm.weight_names(), self._to_weights(self.tensors), strict=True)
        )

    def load(self) -> None:
        write_all(self.tensors, self._from_weights([*map(widened, self._owner.weights())]))
        self.update()

    def store(self) -> None:
        write_all(self._owner.weights(), self.rbm.weights())
        self.load()  # with their rounding, as a resumed run would


class _Standardized(_WorkingCopy):
    """Gaussian units' weights in the columns' own units, so that those do not matter."""

    def __init__(self, rbm: RBM, columns: Columns) -> None:
        self._columns = Columns(*map(widened, columns))
        self._learns_widths = not is_frozen(rbm, "log_sigma")
        super().__init__(rbm)

    def _to_weights(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        (W, a, b, *U, log_share), (means, origins, spreads, scales) = tensors, self._columns
        sigma = spreads * log_share.exp()
        W = W * (sigma * spreads / scales)
        a = a - (origins / sigma.square()) @ W.t()
        return W, a, means + spreads * b, *U, spreads.log() + log_share

    def _from_weights(self, weights: Sequence[Tensor]) -> Sequence[Tensor]:
        (W, a, b, *U, log_sigma), (means, origins, spreads, scales) = weights, self._columns
        sigma = log_sigma.exp()
        a = a + (origins / sigma.square()) @ W.t()
        return (
            W / (sigma * spreads / scales),
            a,
            (b - means) / spreads,
            *U,
            log_sigma - spreads.log(),
        )

    def gradients(self, given: Sequence[Tensor]) -> Sequence[Tensor]:
        with torch.inference_mode(False), torch.enable_grad():
            self._columns = Columns(*map(untracked, self._columns))
            leaves = [untracked(tensor).requires_grad_() for tensor in self.tensors]
            *found, of_widths = torch.autograd.grad(self._to_weights(leaves), leaves, given)
        return *found, of_widths * self._learns_widths

    def update(self) -> None:
        if self._learns_widths:
            self.tensors[-1].clamp_(min=math.log(NARROWEST))
        super().update()


class _ThroughSources:
    """For pruned or parametrized weights."""

    def __init__(self, rbm: RBM) -> None:
        self.rbm, sources = rbm, Sources(rbm, rbm.weight_names())
        self.tensors, self.gradients = [t.detach() for t in sources.tensors], sources.gradients

    def update(self) -> None:
        """There is no copy."""

    load = store = update


class ByAdam:
    """As the learners of learners.py."""

    def __init__(self, rbm: RBM, columns: Columns | None, momentum: float, decay: float) -> None:
        self._form = (
            _ThroughSources(rbm)
            if not rbm.stores_its_weights()
            else _Standardized(rbm, columns)
            if columns
            else _WorkingCopy(rbm)
        )
        self.rbm, self.optimizer, self.parameters = self._form.rbm, self, self._form.tensors
        self.load, self.store, self.update = self._form.load, self._form.store, self._form.update
        self._keeps_widths = rbm.visible == "gaussian" and is_frozen(rbm, "log_sigma")
        self._decay, self.shrink = decay, 0.0
        self._adam = torch.optim.Adam(
            self.parameters, 0, (momentum, 0.99), maximize=True, fused=True
        )
        self._move([torch.zeros_like(tensor) for tensor in self.parameters], 0)  # creates its state
        self.velocities = [t for p in self.parameters for t in self._adam.state[p].values()]

    def _move(self, gradients: Sequence[Tensor], rate: float) -> None:
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(
                gradient
            )  # fused Adam ignores strides
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()

    def step(self, v0: Visible, vk: Visible, ph0: Tensor, phk: Tensor, rate: float) -> None:
        """`rate` is for a summed gradient, and so Adam's own is that times the rows."""
        rbm, rows = self.rbm, len(ph0)
        given = rbm.gradients(Statistics(v0, vk, ph0, phk), 1 / rows)
        if self._keeps_widths:
            given[-1].zero_()
        units = rbm.units()
        decays = {"W": units.precision() if isinstance(units, Gaussian) else 1, "U": 1}
        for name, gradient, weight in zip(rbm.weight_names(), given, rbm.weights(), strict=True):
            if name in decays and self._decay:
                gradient.sub_(weight * decays[name], alpha=self._decay)
        self._move(self._form.gradients(given), rate * rows)
        self.update()

    def catch_up(self, batch: Ratings | None = None) -> None:
        """No step is put off."""
