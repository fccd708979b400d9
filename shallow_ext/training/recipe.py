"""The trainer's settings."""

import math
from dataclasses import dataclass, replace
from numbers import Integral


@dataclass(frozen=True)
class Recipe:
    """How `train_rbm` trains. The defaults suit ratings. docs/rbm.md describes each."""

    epochs: int = 30
    batch_size: int = 100
    k: int = 1
    persistent: bool = False
    rate: float = 0.05
    anneal: bool = False
    momentum: float = 0.9
    weight_decay: float = 1e-3
    summed: bool = False
    shuffle: bool = True
    biases_from_data: bool | None = None
    implicit: bool = False
    patience: int = 5

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "k", "patience"):
            value = getattr(self, name)
            if not isinstance(value, Integral) or value < 1:
                raise ValueError(f"{name} is {value!r}, but must be a whole number, 1 or more")
            object.__setattr__(self, name, int(value))  # NumPy's numbers do not go into JSON
        for name, limit in (("rate", math.inf), ("weight_decay", math.inf), ("momentum", 1)):
            value = getattr(self, name)
            if not 0 <= value < limit:
                raise ValueError(f"{name} is {value!r}, but must be 0 or more, and below {limit}")
            object.__setattr__(self, name, float(value))
        if self.implicit and self.persistent:
            raise ValueError("implicit and persistent cannot be combined")

    @classmethod
    def textbook(cls) -> "Recipe":
        """The textbook's training loop. Its RBM has `missing_as=-1` and parameters from N(0, 1)."""
        plain = {"shuffle": False, "biases_from_data": False, "summed": True}
        return cls(epochs=10, k=10, rate=1, momentum=0, weight_decay=0, **plain)  # type: ignore[arg-type]

    def rate_in(self, epoch: int) -> float:
        """The rate in an epoch, counted from 0."""
        return self.rate * (1 - epoch / self.epochs) if self.anneal else self.rate


def generative_recipe(visible: str, rows: int, slots: int) -> Recipe:
    """For a model whose likelihood and samples count. `slots` is its visible units times states.

    The figures were chosen on validation splits of MNIST and of a protein family. Few rows get
    small batches, so that they still take many steps.
    """
    batch_size = min(max(rows // 160 if visible == "binary" else rows // 80, 10), 100)
    shared = Recipe(batch_size=batch_size, k=10, persistent=True, anneal=True, weight_decay=0)
    if visible == "binary":
        return replace(shared, weight_decay=2e-4)
    # Adam moves every weight alike, so a hidden logit moves by more, the more inputs it has.
    if visible == "gaussian":
        return replace(shared, rate=0.08 / math.sqrt(slots), persistent=False)
    return replace(shared, rate=0.13 / math.sqrt(slots))
