"""Choosing the scaling, the width and the penalty, by leave-one-out error on a sample of rows."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from shallow_ext.estimators.fitting import ridge
from shallow_ext.estimators.fitting.rows import Rows, average
from shallow_ext.reference.radial import breadth

_WIDTHS = tuple(2 ** (power / 2) for power in range(-9, 4))  # times the usual one
_PENALTIES = tuple(10.0**power for power in range(-6, 3))
# A wider kernel wants a lighter penalty, so the error's valleys run along a diagonal.
_MOVES = ((0, -1), (0, 1), (-1, 0), (1, 0), (1, -1), (-1, 1))
_WORTHWHILE = 0.997  # a move is made if it leaves less than this share of the error


class _Sample(NamedTuple):
    rows: int
    centers: int
    starts: list[tuple[float, float]]  # width and penalty; a fine pattern has a valley of its own


# The small one is enough for a clear pattern. Beside a long table's fit, the other costs little.
_SMALL = _Sample(250, 250, [(1, 0.1), (2**-1.5, 0.1)])
_LARGE = _Sample(ridge.MOST_CHECKED, 300, [(2, 1), (1 / 2, 1), (1 / 8, 1)])
_LONG_TABLE = 8000


class Choice(NamedTuple):
    scale: Tensor
    width: float
    penalty: float


def scalings(rows: Rows, mean: Tensor, indicators: int) -> list[Tensor]:
    """What to divide the columns by, once `mean` is taken off: first, each by its own spread.

    The last columns are `indicators` of categories. They stay as they are, or a rare category would
    lie far from everything.
    """
    numeric = slice(len(mean) - indicators)
    spreads, ones = (
        average(rows.x[:, numeric].square(), rows.weights).sqrt(),
        mean.new_ones(indicators),
    )
    if not len(spreads):
        return [ones]
    overall = float(spreads.square().mean().sqrt()) or 1.0
    own = spreads.masked_fill(spreads <= 1e-12 * mean[numeric].abs(), overall)
    # Columns in one unit, as pixels are, may suit one scale.
    found = [own, torch.full_like(own, overall)] if own.max() > 1.5 * own.min() else [own]
    return [torch.cat([scale, ones]) for scale in found]


def usual_width(x: Tensor, kernel: str) -> float:
    """That at which a Gaussian's 2 sigma² is the variance of these centred rows."""
    return breadth(kernel) * (float(x.norm()) / math.sqrt(2 * len(x)) or 1.0)


def _walk(
    rows: Rows, sample: _Sample, scales: list[Tensor], width: float | None, kernel: str
) -> tuple[Choice, float]:
    """Downhill on the grid. Also the error where that ends."""
    scaled = [replace(rows, x=rows.x / scale) for scale in scales]
    usual = [usual_width(table.x, kernel) for table in scaled]

    def width_at(scaling: int, place: int) -> float:
        return width or usual[scaling] * _WIDTHS[place]

    @functools.lru_cache(4)
    def solver(scaling: int, width: float) -> ridge.Solver:
        table = scaled[scaling]
        if sample.centers >= len(rows):
            return ridge.on_rows(table, width, kernel)
        return ridge.on_centers(table, table.x[-sample.centers :], width, kernel, len(rows))

    @functools.cache
    def error(scaling: int, place: int, penalty: int) -> float:
        if not (0 <= place < len(_WIDTHS) and 0 <= penalty < len(_PENALTIES)):
            return math.inf
        return solver(scaling, width_at(scaling, place))(_PENALTIES[penalty]).error

    starts = [(_WIDTHS.index(share), _PENALTIES.index(size)) for share, size in sample.starts]
    scaling = min(range(len(scales)), key=lambda scaling: error(scaling, *starts[0]))
    place, penalty = min(starts[:1] if width else starts, key=lambda start: error(scaling, *start))
    moves = list(_MOVES[:2] if width else _MOVES)
    while True:
        least = error(scaling, place, penalty)
        for move in moves:
            if error(scaling, place + move[0], penalty + move[1]) < _WORTHWHILE * least:
                place, penalty = place + move[0], penalty + move[1]
                moves.insert(0, moves.pop(moves.index(move)))  # likely to be right again
                break
        else:
            return Choice(scales[scaling], width_at(scaling, place), _PENALTIES[penalty]), least


def _is_clear(error: float, rows: Rows) -> bool:
    """Whether half the variance is explained, and it lies in more than a few rare rows."""
    squares = (rows.targets() - rows.mean_target()).square().mean(1)
    squares = squares if rows.weights is None else squares * rows.weights / rows.weights.mean()
    return bool(error < squares.mean() / 2 and squares.sum() ** 2 >= 20 * squares.square().sum())


def search(
    rows: Rows, scales: list[Tensor], count: int, width: float | None, kernel: str
) -> Choice:
    """For centred rows in random order, and up to `count` centres. A given `width` is kept."""
    samples = [_SMALL, _LARGE] if len(rows) < _LONG_TABLE else [_LARGE]
    few = count < _LARGE.centers
    for sample in [_LARGE._replace(centers=count)] if few else samples:
        part = rows[: sample.rows].without_absent_classes()
        choice, error = _walk(part, sample, scales, width, kernel)
        if len(part) == len(rows) or _is_clear(error, part):
            break
    # More rows, and centres with them, bear a narrower width: at half the rate of kernel smoothing.
    shrink = (len(part) / len(rows)) ** (0.5 / (4 + rows.x.shape[1]))
    return choice if width or few else choice._replace(width=shrink * choice.width)
