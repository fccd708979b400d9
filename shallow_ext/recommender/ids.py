"""The user's own ids, and their row or column numbers."""

import re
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
        is_shared = pd.Index(numbers).duplicated(False)
        for place in np.flatnonzero((numbers >= 0) & ~given.labels.isin(self.labels)):
            own, known = map(identity.spelling, (given.labels[place], self.labels[numbers[place]]))
            # A spreadsheet drops leading zeros, but never adds them or makes two ids of one.
            if own != known and (is_shared[place] or (len(own) > len(known) and own[0] == "0")):
                numbers[place] = -1
        new = numbers < 0
        numbers[new] = len(self) + np.arange(new.sum())
        labels = list(map(self._in_kind, given.labels[new].tolist()))
        ids = Ids(self.labels.tolist() + labels) if labels else self
        return ids, torch.from_numpy(numbers)[rows]

    def _in_kind(self, label: Any) -> Any:
        """As a number or a string, like the known ids, if that is the same id."""
        text = identity.spelling(label)
        if self.labels.dtype.kind in "iu" and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
            return int(text)
        return text if isinstance(self.labels[0], str) and not isinstance(label, str) else label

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
