"""The kinds of visible unit: the twin of csrc/common/rbm/units.h.

A unit's `fields` are b + hW, with a last axis of states if it is categorical. `beta` is a number,
or a tensor that broadcasts to the values.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, cross_entropy, softplus

from shallow_ext._core.tensors import take_rows

MOST_STATES = 2**24  # that float32 counts


def exact_softplus(x: Tensor) -> Tensor:
    return softplus(x, threshold=40)  # float64 would notice the default cut-off of 20


def bernoulli(probabilities: Tensor, uniforms: Tensor) -> Tensor:
    # Times 0, so that a NaN probability gives a NaN draw.
    return torch.where(uniforms < probabilities, 1, probabilities * 0)


class Units:
    name: str
    mark = -1.0  # of a missing entry
    states = 1
    accepted: str  # for messages

    def missing(self, values: Tensor) -> Tensor:
        return values < 0

    def misfits(self, values: Tensor) -> Tensor:
        raise NotImplementedError

    def complaint(self, name: str, value: float) -> str:
        return f"{name} holds {value:g}, but visible values must be {self.accepted}"

    def of_items(self, items: Tensor) -> "Units":
        """For a list of entries, in the place of whole rows."""
        return self

    def means(self, fields: Tensor) -> Tensor:
        raise NotImplementedError

    def draw(self, fields: Tensor, beta: Any, uniforms: Tensor) -> Tensor:
        raise NotImplementedError

    def partition_bias(self, b: Tensor) -> Tensor:
        """What stands for b in the fields that `log_partition` takes."""
        return b

    def log_partition(self, fields: Tensor, beta: float = 1.0) -> Tensor:
        """Each unit's share of log Σ exp(-beta energy) over v, bar a constant that is 0 at 1."""
        raise NotImplementedError

    def log_loss(self, fields: Tensor, values: Tensor) -> Tensor:
        """-log p(value | h), for a list of entries."""
        raise NotImplementedError


@dataclass(frozen=True)
class Binary(Units):
    missing_as: float | None = 0.0
    name = "binary"
    accepted = (
        "1 (liked), 0 (not liked), a probability, or negative (not rated); binarise star ratings "
        "first"
    )

    def missing(self, values: Tensor) -> Tensor:
        return torch.zeros_like(values, dtype=torch.bool) if self.missing_as is None else values < 0

    def misfits(self, values: Tensor) -> Tensor:
        return values > 1

    def means(self, fields: Tensor) -> Tensor:
        return fields.sigmoid()

    def draw(self, fields: Tensor, beta: Any, uniforms: Tensor) -> Tensor:
        return bernoulli((beta * fields).sigmoid(), uniforms)

    def log_partition(self, fields: Tensor, beta: float = 1.0) -> Tensor:
        return exact_softplus(beta * fields)

    def log_loss(self, fields: Tensor, values: Tensor) -> Tensor:
        return binary_cross_entropy(fields.sigmoid(), values, reduction="none")


@dataclass(frozen=True)
class Gaussian(Units):
    # Vectors. The defaults serve where only the values matter.
    b: Any = None
    log_sigma: Any = None
    name = "gaussian"
    mark = math.nan
    accepted = "finite, or NaN (missing), for Gaussian units"

    def missing(self, values: Tensor) -> Tensor:
        return values.isnan()

    def misfits(self, values: Tensor) -> Tensor:
        return values.isinf()

    def of_items(self, items: Tensor) -> "Gaussian":
        return Gaussian(take_rows(self.b, items), take_rows(self.log_sigma, items))

    def precision(self) -> Tensor:
        return (-2 * self.log_sigma).exp()

    def means(self, fields: Tensor) -> Tensor:
        return fields

    def draw(self, fields: Tensor, beta: Any, uniforms: Tensor) -> Tensor:
        # The middle of each uniform's step, so that none is 0.
        normals = (2 * uniforms.to(fields.dtype) + (2**-24 - 1)).erfinv()
        return fields + self.log_sigma.exp() * (2 / beta) ** 0.5 * normals

    def partition_bias(self, b: Tensor) -> Tensor:
        return torch.zeros_like(b)  # beside a large mean, hW would round away

    def log_partition(self, fields: Tensor, beta: float = 1.0) -> Tensor:
        exponent = fields * (fields + 2 * self.b) * (beta / 2 * self.precision())
        return exponent + (self.log_sigma + math.log(math.tau) / 2)

    def log_loss(self, fields: Tensor, values: Tensor) -> Tensor:
        squares = (values - fields).square() * self.precision()
        return (squares + math.log(math.tau)) / 2 + self.log_sigma


@dataclass(frozen=True)
class Categorical(Units):
    states: int = MOST_STATES
    name = "categorical"

    @property
    def accepted(self) -> str:  # type: ignore[override]
        return f"whole numbers from 0 to {self.states - 1}, or negative (missing), for these units"

    def misfits(self, values: Tensor) -> Tensor:
        return ~(values < 0) & ~((values < self.states) & (values == values.floor()))

    def means(self, fields: Tensor) -> Tensor:
        return fields.softmax(-1)

    def draw(self, fields: Tensor, beta: Any, uniforms: Tensor) -> Tensor:
        beta = beta[..., None] if isinstance(beta, Tensor) else beta
        running = (beta * (fields - fields.amax(-1, True))).exp().cumsum(-1)
        total = running[..., -1]
        return (running[..., :-1] <= (uniforms * total)[..., None]).sum(-1) + total * 0

    def log_partition(self, fields: Tensor, beta: float = 1.0) -> Tensor:
        return (beta * fields).logsumexp(-1)

    def log_loss(self, fields: Tensor, values: Tensor) -> Tensor:
        return cross_entropy(fields, values.long(), reduction="none")


def units_named(visible: str) -> Units:
    """For checking values, which takes no parameters."""
    for kind in (Binary, Gaussian, Categorical):
        if visible == kind.name:
            return kind()
    raise ValueError(f"visible is {visible!r}, but must be binary, gaussian or categorical")


def units_of(
    W: Tensor, b: Tensor | None, log_sigma: Tensor | None, missing_as: float | None
) -> Units:
    """The parameters say which kind is meant."""
    if log_sigma is not None:
        return Gaussian(b if b is None else b.reshape(-1), log_sigma.reshape(-1))
    return Categorical(W.shape[2]) if W.dim() == 3 else Binary(missing_as)
