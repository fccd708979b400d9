"""The user's own ids, and their row or column numbers."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from shallow_ext import identity


class Ids(identity.Labels):
    def __init__(self, labels: list[Any]) -> None:
        super().__init__(labels)
        self._prime()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._prime()

    def _prime(self) -> None:
        """pandas builds its hash table at the first lookup, which two threads cannot share."""
        self.labels.get_indexer(self.labels[:1].copy())

    @classmethod
    def numbering(cls, column: pd.Series) -> tuple["Ids", Tensor]:
        """The distinct ids of a column in order of appearance, and each row's number."""
        numbers, labels = identity.factorize(column)
        exact = 2**24 if column.dtype.kind == "f" and column.to_numpy().itemsize < 8 else 2**53
        for label in labels:
            if not isinstance(label, int | float | str):
                raise ValueError(
                    f"the {column.name} {label!r} is a {type(label).__name__}, but ids must be "
                    "numbers or strings"
                )
            if isinstance(label, float) and abs(label) >= exact:
                raise ValueError(
                    f"the {column.name} {label!r} is a float that may have lost digits; keep such "
                    "ids as integers or strings"
                )
        return cls(labels), torch.from_numpy(numbers.astype(np.int32))

    def extended(self, column: pd.Series) -> tuple["Ids", Tensor]:
        """With the column's new ids at the end, and each row's number."""
        given, rows = self.numbering(column)
        numbers = self.numbers(given.labels)
        # Two ids of one column are never one, though both may be close to the same known id.
        for place in np.flatnonzero(pd.Index(numbers).duplicated(False) & (numbers >= 0)):
            if identity.spelling(given.labels[place]) != identity.spelling(
                self.labels[numbers[place]]
            ):
                numbers[place] = -1
        new = numbers < 0
        numbers[new] = len(self) + np.arange(new.sum())
        ids = Ids(self.labels.tolist() + given.labels[new].tolist()) if new.any() else self
        return ids, torch.from_numpy(numbers)[rows]

    def find(self, values: Any) -> Tensor:
        """The number of each id, or -1 if it is unknown."""
        return torch.from_numpy(self.numbers(values))

    def find_or_warn(self, values: Any, role: str, outcome: str, depth: int = 0) -> Tensor:
        """`depth` counts the calls between the Recommender's method and this one."""
        numbers = self.numbers(values)
        if (unknown := numbers < 0).any():
            ids = identity.factorize(pd.Series(values)[unknown])[1]
            shown = ", ".join(map(repr, ids[:3])) + ", ..." * (len(ids) > 3)
            rows = f", in {unknown.sum():,} of {len(numbers):,} rows" * (len(numbers) > 1)
            message = f"{len(ids):,} {role}(s) are not in the model ({shown}){rows}; {outcome}"
            warnings.warn(message, stacklevel=4 + depth)
        return torch.from_numpy(numbers)
