"""Choosing the scaling, the width and the penalty, by leave-one-out error on a sample of rows."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from shallow_ext.fitting import ridge
from shallow_ext.functional.placement import reach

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


def scalings(x: Tensor, mean: Tensor) -> list[Tensor]:
    """What to divide the columns by, once `mean` is taken off: first, each by its own spread."""
    spreads = x.square().mean(0).sqrt()
    overall = float(spreads.square().mean().sqrt()) or 1.0
    own = spreads.masked_fill(spreads <= 1e-12 * mean.abs(), overall)
    # Columns in one unit, as pixels are, may suit one scale.
    return [own, torch.full_like(own, overall)] if own.max() > 1.5 * own.min() else [own]


def usual_width(x: Tensor, kernel: str) -> float:
    """That at which a Gaussian's 2 sigma² is the variance of these centred rows."""
    return reach(kernel) * (float(x.norm()) / math.sqrt(2 * len(x)) or 1.0)


def _walk(
    x: Tensor, y: Tensor, sample: _Sample, scales: list[Tensor], width: float | None, kernel: str
) -> tuple[Choice, float]:
    """Downhill on the grid. Also the error where that ends."""
    scaled = [x / scale for scale in scales]
    usual = [usual_width(rows, kernel) for rows in scaled]

    def width_at(scaling: int, place: int) -> float:
        return width or usual[scaling] * _WIDTHS[place]

    @functools.lru_cache(4)
    def solver(scaling: int, width: float) -> ridge.Solver:
        rows = scaled[scaling]
        if sample.centers >= len(x):
            return ridge.on_rows(rows, y, width, kernel)
        return ridge.on_centers(rows, y, rows[-sample.centers :], width, kernel, len(x))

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


def _is_clear(error: float, y: Tensor) -> bool:
    """Whether half the variance is explained, and it lies in more than a few rare rows."""
    squares = y.square().mean(1)
    return bool(error < squares.mean() / 2 and squares.sum() ** 2 >= 20 * squares.square().sum())


def search(
    x: Tensor, y: Tensor, scales: list[Tensor], count: int, width: float | None, kernel: str
) -> Choice:
    """For centred rows in random order, and up to `count` centres. A given `width` is kept."""
    samples, few = [_SMALL, _LARGE] if len(x) < _LONG_TABLE else [_LARGE], count < _LARGE.centers
    for sample in [_LARGE._replace(centers=count)] if few else samples:
        targets = y[: sample.rows] - y[: sample.rows].mean(0)
        choice, error = _walk(x[: sample.rows], targets, sample, scales, width, kernel)
        if len(targets) == len(x) or _is_clear(error, targets):
            break
    # More rows, and centres with them, bear a narrower width: at half the rate of kernel smoothing.
    shrink = (len(targets) / len(x)) ** (0.5 / (4 + x.shape[1]))
    return choice if width or few else choice._replace(width=shrink * choice.width)
