"""The restricted Boltzmann machine."""

import math
from typing import Any

import torch
from torch import Generator, Tensor, nn

from shallow_ext import functional
from shallow_ext._core.checks import (
    check_counts,
    check_last_axis,
    check_like,
    check_shape,
    check_tensors,
)
from shallow_ext.functional import GibbsResult
from shallow_ext.layers import annealing, enumeration, likelihood
from shallow_ext.layers.parameters import Sources, assign, is_frozen, is_stored, refresh
from shallow_ext.optim.contrastive import Statistics, add_gradients, update_whole
from shallow_ext.ratings import Ratings, as_indices
from shallow_ext.units import MOST_STATES, Units, units_named, units_of
from shallow_ext.visible import Visible, check_visible_type


def _check_kind(visible: str, states: int | None, missing_as: float | None) -> None:
    units_named(visible)
    if visible != "binary" and not isinstance(missing_as, _Default):
        raise ValueError(
            f"missing_as is for binary units; {visible} ones leave missing entries out"
        )
    if missing_as is not None and not math.isfinite(missing_as):
        raise ValueError(f"missing_as is {missing_as}, but must be a finite number or None")
    if (states is not None) != (visible == "categorical"):
        raise ValueError("states must be given for categorical units, and only for those")
    if states is not None:
        check_counts(2, states=states)
        if states > MOST_STATES:
            raise ValueError(f"states is {states}, but must be at most {MOST_STATES}")


class _Default(float):
    """Tells a default from the same number given."""


class RBM(nn.Module):
    """An RBM with `nv` visible units and `nh` binary hidden ones.

    "binary" `visible` values are 1, 0, or negative for "not rated". Missing entries feed the hidden
    units as `missing_as`: -1 is the textbook RBM, and 0 leaves them out. With None nothing is
    missing, and any real values are taken as they are.

    "gaussian" values are real, or NaN if missing. "categorical" ones go from 0 to `states` - 1, or
    are negative if missing. These two leave missing entries out.

    A `conditional` RBM also has weights `U` from "has rated" to the hidden units. Every method that
    takes a dense batch also takes `Ratings`.
    """

    U: nn.Parameter | None
    log_sigma: nn.Parameter | None
    _version = 2  # of the state dict. In 1, W and U were item-major behind their shape.

    def __init__(
        self,
        nv: int,
        nh: int,
        *,
        visible: str = "binary",
        states: int | None = None,
        missing_as: float | None = _Default(-1),
        conditional: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if nv < 1 or nh < 1:
            raise ValueError(f"nv is {nv} and nh is {nh}, but both must be at least 1")
        _check_kind(visible, states, missing_as)
        self.nv, self.nh, self.visible, self.states = nv, nh, visible, states
        self.missing_as = -1.0 if isinstance(missing_as, _Default) else missing_as
        self._pickle_version = self._version

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        slots = (nv,) if states is None else (nv, states)
        self.W, self.a, self.b = parameter(nh, *slots), parameter(1, nh), parameter(1, *slots)
        self.register_parameter("U", parameter(nh, nv) if conditional else None)
        self.register_parameter("log_sigma", parameter(1, nv) if visible == "gaussian" else None)
        self.reset_parameters()

    def reset_parameters(self, generator: Generator | None = None) -> None:
        W, *others = self.weights()
        start = W.new_empty(*W.shape[1:], self.nh).normal_(0, 0.01, generator=generator)
        values = [
            start.movedim(-1, 0),
            *(weight.new_zeros(()).expand_as(weight) for weight in others),
        ]
        assign(self, **dict(zip(self.weight_names(), values, strict=True)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "visible" not in state:
            self.visible, self.states = "binary", None
            self.register_parameter("log_sigma", None)
        if "_pickle_version" not in state:
            self._pickle_version = self._version
            for parameter in self.parameters():
                parameter.data = parameter.data.contiguous()

    def _load_from_state_dict(  # type: ignore[override]
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any
    ) -> None:
        if metadata.get("assign_to_params_buffers") and metadata.get("version", 1) < 2:
            for name, value in state.items():
                if name.startswith(prefix) and isinstance(value, Tensor):
                    state[name] = value.contiguous()
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def weight_names(self) -> tuple[str, ...]:
        return (
            "W",
            "a",
            "b",
            *["U"] * (self.U is not None),
            *["log_sigma"] * (self.visible == "gaussian"),
        )

    def weights(self) -> list[Tensor]:
        """[W, a, b], and then U and log_sigma if the RBM has them."""
        return [weight for weight in self._model()[:5] if weight is not None]

    def units(self) -> Units:
        W, _, b, _, log_sigma, missing_as = self._model()
        return units_of(W, b, log_sigma, missing_as)

    def stores_its_weights(self) -> bool:
        """False if one is computed, as by pruning or a parametrization."""
        return all(is_stored(self, name) for name in self.weight_names())

    def _model(self) -> tuple[Any, ...]:
        refresh(self)
        return self.W, self.a, self.b, self.U, self.log_sigma, self.missing_as

    def forward(self, v: Visible, *, free_energy: bool = False) -> Tensor:
        """p(h|v), differentiable.

        With `free_energy=True` it returns that instead, which is how to reach it through a wrapper
        such as DistributedDataParallel.
        """
        if free_energy:
            return self.free_energy(v)
        return likelihood.hidden_logits(v, *self._model()).sigmoid_()

    def sample_h(
        self, v: Visible, *, generator: Generator | None = None, row_ids: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """p(h|v) and a draw from it, with no graph."""
        refresh(self)
        return functional.sample_h(
            v,
            self.W,
            self.a,
            missing_as=self.missing_as,
            generator=generator,
            U=self.U,
            row_ids=row_ids,
            log_sigma=self.log_sigma,
        )

    def sample_v(
        self, h: Tensor, *, generator: Generator | None = None, row_ids: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """p(v|h), or a Gaussian unit's mean, and a draw from it, with no graph."""
        refresh(self)
        return functional.sample_v(
            h, self.W, self.b, generator=generator, row_ids=row_ids, log_sigma=self.log_sigma
        )

    def gibbs(
        self,
        v0: Visible,
        k: int = 1,
        *,
        clamp: Tensor | None = None,
        beta: float | Tensor = 1.0,
        generator: Generator | None = None,
        row_ids: Tensor | None = None,
    ) -> GibbsResult:
        """(vk, ph0, phk) after k steps of the chain. See `functional.gibbs`."""
        refresh(self)
        return functional.gibbs(
            v0,
            self.W,
            self.a,
            self.b,
            k,
            missing_as=self.missing_as,
            generator=generator,
            U=self.U,
            row_ids=row_ids,
            log_sigma=self.log_sigma,
            clamp=clamp,
            beta=beta,
        )

    def sample(self, n: int, steps: int = 1000, *, generator: Generator | None = None) -> Tensor:
        """(n, nv) from the model's own law, with every unit present, by annealed chains."""
        return annealing.sample(*self._model()[:5], n=n, steps=steps, generator=generator)

    def impute(
        self,
        v: Visible,
        missing: Tensor | None = None,
        *,
        steps: int = 200,
        chains: int | None = None,
        generator: Generator | None = None,
    ) -> Tensor:
        """`v`, with each missing entry's mean given the others. Categories become probabilities.

        The mask `missing` marks more entries as such. `chains`, for each row, is by default from 8
        to 1024: the more, the smaller the job.
        """
        options: dict[str, Any] = {"steps": steps, "chains": chains, "generator": generator}
        return annealing.impute(*self._model()[:5], v=v, missing=missing, **options)

    def train(  # type: ignore[override]
        self,
        v0: Visible | bool = True,
        vk: Visible | None = None,
        ph0: Tensor | None = None,
        phk: Tensor | None = None,
        *,
        mode: bool | None = None,
    ) -> "RBM":
        """With four arguments, the textbook update: in place, summed over the batch, at rate 1.

        With none or a bool, it sets the training mode, as for any module.
        """
        if isinstance(v0, bool) and vk is None and ph0 is None and phk is None:
            return super().train(v0 if mode is None else mode)
        if isinstance(v0, bool) or vk is None or ph0 is None or phk is None:
            raise TypeError("train takes a bool, or all four of v0, vk, ph0 and phk")
        weights, batch = self.weights(), Statistics(v0, vk, ph0, phk)
        self._check_update(weights[0], *batch)
        if len(v0) == 0:
            return self
        if self.visible == "binary" and self.stores_its_weights():
            update_whole(weights, batch, self.missing_as)
        else:
            sources = Sources(self, self.weight_names())
            steps = self.gradients(batch, 1.0)
            if self.visible == "gaussian" and is_frozen(self, "log_sigma"):
                steps[-1].zero_()
            sources.move(sources.gradients(steps))
        return self

    def gradients(self, batch: Statistics, rate: float) -> list[Tensor]:
        """What an update at that rate adds to each of `weights`."""
        if self.visible != "binary":
            return likelihood.contrastive_gradients(batch, rate, *self._model())
        totals = [weight.new_zeros(weight.t().shape).t() for weight in self.weights()]
        add_gradients(totals, batch, self.missing_as, rate)
        return totals

    def _check_update(self, W: Tensor, v0: Visible, vk: Visible, ph0: Tensor, phk: Tensor) -> None:
        """With the update's own check of the values, this fails before any weight has moved."""
        for name, v in (("v0", v0), ("vk", vk)):
            check_visible_type(name, v)
            check_last_axis(name, v.shape, self.nv, "visible units, as W does")
            check_shape(name, v, len(v0), self.nv)
        if isinstance(v0, Ratings) and isinstance(vk, Ratings) and not v0.same_entries(vk):
            raise ValueError("vk must have the rated entries of v0, as gibbs returns it")
        if self.missing_as is None and Ratings in (type(v0), type(vk)):
            raise ValueError("Ratings need a number for missing_as")
        check_tensors(ph0=ph0, phk=phk)
        for name, probabilities in (("ph0", ph0), ("phk", phk)):
            check_like(name, probabilities, "W", W)
            check_shape(name, probabilities, len(v0), self.nh)
        if (ph0 + phk).isnan().any():
            raise FloatingPointError(
                "ph0 or phk holds NaN, so the update was not made. Either a weight is not finite, "
                "or the batch holds NaN or star ratings: use 1, 0, and -1 for not rated"
            )

    @torch.no_grad()
    def predict(self, v: Visible, users: Any, items: Any) -> Tensor:
        """P(liked) for each pair of a row of `v` and an item. It never forms users × items.

        For Gaussian units it is the mean, and for categorical ones each state's probability.
        """
        hidden = self.forward(v)
        users = as_indices("users", users, len(v), hidden.device)
        items = as_indices("items", items, self.nv, hidden.device)
        check_shape("items", items, len(users))
        return self.units().means(likelihood.visible_logits(hidden, self.W, self.b, users, items))

    def free_energy(self, v: Visible) -> Tensor:
        """Each row's free energy, over its rated entries. Differentiable.

        The gradient of `(free_energy(v0) - free_energy(vk)).sum()` is minus the textbook update.
        """
        return likelihood.free_energy(v, *self._model())

    def pseudo_log_likelihood(self, v: Visible) -> Tensor:
        """For each row, the sum over its rated entries of log p(entry | the others). No graph."""
        return likelihood.pseudo_log_likelihood(v, *self._model())

    def log_partition(self, v: Visible | None = None) -> Tensor:
        """The exact log Z, if a layer has at most 24 units. Given `v`, that of each row's mask."""
        return enumeration.log_partition(v, *self._model())

    def estimate_log_partition(
        self, steps: int = 10_000, chains: int = 100, *, generator: Generator | None = None
    ) -> annealing.Estimate:
        """The full model's log Z and its standard error, by annealed importance sampling."""
        options: dict[str, Any] = {"steps": steps, "chains": chains, "generator": generator}
        return annealing.estimate_log_partition(*self._model()[:5], **options)

    def log_likelihood(self, v: Visible, log_partition: Any = None) -> Tensor:
        """The log probability of each row's rated entries.

        It is exact for a small model. A large one needs its `log_partition`, as a number or from
        `estimate_log_partition`, and rows with nothing missing.
        """
        if log_partition is None:
            return -self.free_energy(v) - self.log_partition(v)
        is_estimate = isinstance(log_partition, annealing.Estimate)
        log_z = log_partition.value if is_estimate else log_partition
        return likelihood.log_likelihood(v, log_z, *self._model())

    def extra_repr(self) -> str:
        kind = (
            f"missing_as={self.missing_as}"
            if self.visible == "binary"
            else f"visible={self.visible!r}"
        )
        states = "" if self.states is None else f", states={self.states}"
        conditional = "" if self.U is None else ", conditional=True"
        return f"nv={self.nv}, nh={self.nh}, {kind}{states}{conditional}"
