"""Sparse ratings that keep "not liked" apart from "not rated"."""

import warnings
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shallow_ext._core.checks import check_tensors
from shallow_ext._core.tensors import tensor_from
from shallow_ext.units import Units, units_named

MAX_SIZE = 2**31 - 1  # users, and items


def _as_vector(name: str, data: Any, device: torch.device | None = None) -> Tensor:
    data = tensor_from(name, data)
    if data.dim() != 1:
        raise ValueError(f"{name} has shape {tuple(data.shape)}, but must have one axis")
    return data.to(device)


def as_indices(name: str, data: Any, size: int, device: torch.device | None = None) -> Tensor:
    """`data` as a vector of int32 or int64, each checked to lie in 0 .. size - 1."""
    indices = _as_vector(name, data, device)
    if len(indices) and (indices.is_floating_point() or indices.dtype == torch.bool):
        raise ValueError(f"{name} has dtype {indices.dtype}, but must hold integers")
    indices = indices if indices.dtype == torch.int32 else indices.long()
    for index in map(int, indices.aminmax()) if len(indices) else ():
        if not 0 <= index < size:
            raise ValueError(f"{name} holds {index}, but must be from 0 to {size - 1}")
    return indices


def refuse_sparse(v: Tensor) -> None:
    if v.layout != torch.strided:
        raise TypeError(
            'v is a torch sparse tensor, which drops the zeros that mean "not liked". '
            "Use shallow_ext.Ratings.from_triples or Ratings.from_dense."
        )


def _check_values(values: Tensor, valid: Tensor, accepted: str) -> None:
    if not valid.all():
        raise ValueError(
            f"the ratings hold {values[~valid][0].item():g}, but must be {accepted}; "
            "binarise star ratings first"
        )


def check_entries(values: Tensor, units: Units) -> None:
    """The values of rated entries, for Gaussian or categorical units."""
    if units.missing(values).any():
        raise ValueError(
            f"a rated entry holds the mark of a missing one; leave it out, and make Ratings with "
            f"visible={units.name!r}"
        )
    if (misfits := units.misfits(values)).any():
        raise ValueError(units.complaint("the data", values[misfits][0].item()))


def _stored(values: Tensor) -> Tensor:
    return values.to(torch.float64 if values.dtype == torch.float64 else torch.float32)


def offsets_of(counts: Tensor) -> Tensor:
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


class Ratings:
    """A users × items table in compressed rows. Make one with `from_dense` or `from_triples`.

    User u rated `items[offsets[u]:offsets[u + 1]]`, in rising order, and `values` holds 1 for
    liked and 0 for not liked, or the values of another kind of `visible` unit. Treat the
    three tensors as read-only: views share them.
    """

    __slots__ = ("items", "offsets", "shape", "values")
    offsets: Tensor
    items: Tensor
    values: Tensor
    shape: tuple[int, int]

    def __init__(self) -> None:
        raise TypeError("make Ratings with Ratings.from_dense or Ratings.from_triples")

    @classmethod
    def _trusted(cls, offsets: Tensor, items: Tensor, values: Tensor, columns: int) -> "Ratings":
        self = object.__new__(cls)
        self.offsets, self.items, self.values = offsets, items, values
        self.shape = (offsets.shape[0] - 1, columns)
        return self

    @classmethod
    def from_dense(cls, v: Any, visible: str = "binary") -> "Ratings":
        """From a matrix of 1, 0 (or probabilities between) and, for "not rated", any negative.

        For "categorical" units it holds whole numbers, and for "gaussian" ones NaN is missing.
        """
        units = units_named(visible)
        if isinstance(v, np.ma.MaskedArray):
            v = np.ma.filled(v.astype(np.result_type(v, np.float32)), units.mark)
        # Python's numbers have no precision of their own to keep.
        v = tensor_from("v", v).float() if isinstance(v, list | tuple) else tensor_from("v", v)
        refuse_sparse(v)
        if v.dim() != 2:
            raise ValueError(f"v has shape {tuple(v.shape)}, but must be (users, items)")
        users, items = units.missing(v).logical_not_().nonzero(as_tuple=True)
        values = _stored(v[users, items])
        if visible == "binary":
            _check_values(values, values <= 1, "1 (liked), 0 (not liked) or negative (not rated)")
        else:
            check_entries(values, units)
        return cls._trusted(
            offsets_of(users.bincount(minlength=len(v))), items.int(), values, v.shape[1]
        )

    @classmethod
    def from_triples(
        cls, users: Any, items: Any, values: Any, shape: tuple[int, int], visible: str = "binary"
    ) -> "Ratings":
        """From 0-based indices, and values of 0 or 1 unless the units are of another kind.

        Of a repeated pair, the later one counts.
        """
        units = units_named(visible)
        if len(shape) != 2 or not all(0 <= size <= MAX_SIZE for size in shape):
            raise ValueError(f"shape is {shape}, but must be (users, items), each below 2^31")
        rows, columns = map(int, shape)
        values = _as_vector("values", values)
        users = as_indices("users", users, rows, values.device)
        items = as_indices("items", items, columns, values.device).int()
        if not len(users) == len(items) == len(values):
            lengths = f"{len(users)}, {len(items)} and {len(values)}"
            raise ValueError(f"users, items and values have lengths {lengths}, but must match")
        if visible == "binary":
            _check_values(values, (values == 0) | (values == 1), "1 (liked) or 0 (not liked)")
        else:
            check_entries(values := _stored(values), units)
        dtype = values.dtype if visible == "gaussian" else torch.float32
        return cls._compressed(users, items, values, rows, columns, dtype)

    @classmethod
    def _compressed(
        cls,
        users: Tensor,
        items: Tensor,
        values: Tensor,
        rows: int,
        columns: int,
        dtype: torch.dtype = torch.float32,
    ) -> "Ratings":
        """From indices in range, the items' as int32, and any values."""
        places = users.to(torch.int64, copy=True).mul_(columns).add_(items)
        if (places[1:] > places[:-1]).all():
            # Copies, so that nothing the caller does later can undo the checks.
            items, values = items.clone(), values.to(dtype, copy=True)
        else:
            places, order = places.sort(stable=True)
            last = torch.cat([places[1:] != places[:-1], places.new_ones(1, dtype=torch.bool)])
            del places
            if repeats := len(last) - int(last.count_nonzero()):
                message = f"{repeats} ratings repeat a user and item; the later ones count"
                warnings.warn(message, stacklevel=3)
                order = order[last]
                users = users[order]
            items, values = items[order], values[order].to(dtype)
        return cls._trusted(offsets_of(users.bincount(minlength=rows)), items, values, columns)

    def check(self, rows: int) -> None:
        """Raises unless the three tensors make a table of that many rows. For those from a file."""
        as_indices("items", self.items, self.shape[1])
        ends = self.offsets[[0, -1]].tolist()
        if (
            len(self) != rows
            or ends != [0, self.nnz]
            or self.values.shape != self.items.shape
            or (self.counts() < 0).any()
        ):
            raise ValueError("the offsets, items and values do not fit together")

    @property
    def nnz(self) -> int:
        """The number of ratings, liked or not."""
        return self.items.shape[0]

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    def counts(self) -> Tensor:
        """How many items each user rated."""
        return self.offsets.diff()

    def users(self) -> Tensor:
        """The row of each rating, beside `items` and `values`."""
        return torch.repeat_interleave(self.counts(), output_size=self.nnz)

    def same_entries(self, other: "Ratings") -> bool:
        """Whether both tables have ratings in the same places."""
        pairs = ((self.offsets, other.offsets), (self.items, other.items))
        return self.shape == other.shape and all(a is b or torch.equal(a, b) for a, b in pairs)

    def with_values(self, values: Tensor) -> "Ratings":
        """The same rated entries with other values."""
        check_tensors(values=values)
        if values.shape != self.items.shape:
            raise ValueError(f"values has shape {tuple(values.shape)}, but must be ({self.nnz},)")
        return self._trusted(self.offsets, self.items, values, self.shape[1])

    def where(self, keep: Any) -> "Ratings":
        """The same table with only the ratings that `keep`, a mask beside `values`, marks."""
        keep = _as_vector("keep", keep, self.device)
        if keep.dtype != torch.bool:  # it could as well be a list of places
            raise TypeError(f"keep has dtype {keep.dtype}, but must be a mask; use keep.bool()")
        if len(keep) != self.nnz:
            raise ValueError(f"keep has {len(keep)} entries, but there are {self.nnz} ratings")
        offsets = offsets_of(keep.long())[self.offsets]
        return self._trusted(offsets, self.items[keep], self.values[keep], self.shape[1])

    def to(self, *args: Any, **kwargs: Any) -> "Ratings":
        """Takes what `Tensor.to` takes. A dtype applies to the values."""
        values = self.values.to(*args, **kwargs)
        offsets, items = self.offsets.to(values.device), self.items.to(values.device)
        return self._trusted(offsets, items, values, self.shape[1])

    def to_dense(self, visible: str = "binary") -> Tensor:
        """The full matrix, with -1 for "not rated", or NaN for "gaussian" units."""
        dense = self.values.new_full(self.shape, units_named(visible).mark)
        dense[self.users(), self.items] = self.values
        return dense

    def select(self, rows: Tensor) -> tuple["Ratings", Tensor]:
        """The given rows, and where each of their ratings stands in `values`."""
        starts = self.offsets.index_select(0, rows)
        counts = self.offsets[1:].index_select(0, rows).sub_(starts)
        offsets = offsets_of(counts)
        total = int(offsets[-1])
        places = (starts - offsets[:-1]).repeat_interleave(counts, output_size=total)
        places += torch.arange(total, device=self.device)
        items, values = self.items.index_select(0, places), self.values.index_select(0, places)
        return self._trusted(offsets, items, values, self.shape[1]), places

    def split(self, sizes: Sequence[int]) -> list["Ratings"]:
        """Consecutive runs of that many rows, as views. Together they may stop short of the end."""
        rows = [0, *accumulate(sizes)]
        ends = self.offsets[rows].tolist()
        return [
            self._run(*span, *entries)
            for span, entries in zip(pairwise(rows), pairwise(ends), strict=True)
        ]

    def _run(self, top: int, bottom: int, first: int, last: int) -> "Ratings":
        offsets = self.offsets[top : bottom + 1] - first
        return self._trusted(
            offsets, self.items[first:last], self.values[first:last], self.shape[1]
        )

    def __getitem__(self, rows: Any) -> "Ratings":
        """Rows by index, slice, list or mask. One index gives a table of one row."""
        if isinstance(rows, slice):
            span = range(len(self))[rows]
            if span.step == 1 and span:
                return self._run(
                    span.start, span.stop, *self.offsets[[span.start, span.stop]].tolist()
                )
            rows = np.arange(span.start, span.stop, span.step)
        if isinstance(rows, tuple):
            raise IndexError("Ratings selects whole rows only, as in ratings[rows]")
        if isinstance(rows, Tensor) and rows.dtype == torch.uint8:  # to torch itself, a mask
            raise TypeError("rows has dtype uint8; use rows.bool() for a mask, or else rows.long()")
        rows = torch.atleast_1d(rows) if isinstance(rows, Tensor) else np.atleast_1d(rows)
        rows = _as_vector("rows", rows, self.device)
        if rows.dtype == torch.bool:
            if len(rows) != len(self):
                raise IndexError(
                    f"the mask has {len(rows)} entries, but there are {len(self)} rows"
                )
            rows = rows.nonzero()[:, 0]
        count, given = self.shape[0], rows.numel() > 0
        least, most = map(Tensor.item, rows.aminmax()) if given else (0, -1)
        if (given and rows.is_floating_point()) or least < -count or most >= count:
            raise IndexError(f"rows must be integers from {-count} to {count - 1}")
        return self.select(rows.long() % count if least < 0 else rows.long())[0]

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Ratings(shape={self.shape}, nnz={self.nnz}, device='{self.device}')"


def item_totals(ratings: Ratings) -> Tensor:
    """Two rows of float64 on the CPU: each item's sum of values, and its number of ratings."""
    size = ratings.shape[1]
    totals = torch.zeros(2, size, dtype=torch.float64, device="cpu")
    for items, values in zip(ratings.items.split(2**20), ratings.values.split(2**20), strict=True):
        items = items.cpu()
        totals[0] += items.bincount(values.cpu().double(), size)
        totals[1] += items.bincount(minlength=size)
    return totals


def smoothed_means(sums: Tensor, counts: Tensor, overall: Tensor | None = None) -> Tensor:
    """Each item's mean, drawn toward the overall one. That is by default the share of likes."""
    overall = (sums.sum() + 1) / (counts.sum() + 2) if overall is None else overall
    return (sums + 5 * overall) / (counts + 5)
