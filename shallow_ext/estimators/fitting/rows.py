"""The rows that a network is fitted to."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from shallow_ext._core.tensors import add_rows

MOST_OUTPUTS = 2**22  # held at once, over rows and classes


def average(values: Tensor, weights: Tensor | None) -> Tensor:
    """Over the first axis."""
    return values.mean(0) if weights is None else weights @ values / weights.sum()


@dataclass(frozen=True)
class Rows:
    """`y` has a column for each output or, if there are `classes`, each row's class number.

    In a `tally` the weights count observations, and leaving one out takes 1 off a weight.
    """

    x: Tensor
    y: Tensor
    weights: Tensor | None = None
    classes: int = 0
    tally: bool = False

    def __len__(self) -> int:
        return self.x.shape[0]

    def __getitem__(self, rows: slice | Tensor) -> "Rows":
        def take(whole: Tensor) -> Tensor:
            return whole[rows] if isinstance(rows, slice) else whole.index_select(0, rows)

        weights = None if self.weights is None else take(self.weights)
        return Rows(take(self.x), take(self.y), weights, self.classes, self.tally)

    def float(self) -> "Rows":
        y = self.y if self.classes else self.y.float()
        weights = None if self.weights is None else self.weights.float()
        return replace(self, x=self.x.float(), y=y, weights=weights)

    @property
    def outputs(self) -> int:
        return self.classes or self.y.shape[1]

    def targets(self) -> Tensor:
        """(rows, outputs), with classes one-hot. For a block of rows, since classes may be many."""
        if not self.classes:
            return self.y
        return self.x.new_zeros(len(self), self.classes).scatter_(1, self.y[:, None], 1)

    def mean_target(self) -> Tensor:
        if not self.classes:
            return average(self.y, self.weights)
        weights = torch.ones_like(self.x[:, 0]) if self.weights is None else self.weights
        return add_rows(weights.new_zeros(self.classes), self.y, weights) / weights.sum()

    def without_absent_classes(self) -> "Rows":
        if self.classes <= len(self):
            return self
        present, y = self.y.unique(return_inverse=True)
        return replace(self, y=y, classes=len(present))
