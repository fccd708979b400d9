"""The steps of a fit, in order. docs/estimators.md describes them."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor
from tqdm import tqdm

from shallow_ext.estimators.fitting import ridge
from shallow_ext.estimators.fitting.descent import Descent
from shallow_ext.estimators.fitting.rows import MOST_OUTPUTS, Rows, average
from shallow_ext.estimators.fitting.search import Choice, scalings, search, usual_width
from shallow_ext.estimators.fitting.tasks import Classes, Task, Values
from shallow_ext.estimators.fitting.weights import Weights
from shallow_ext.layers.placement import distinct, place_centers
from shallow_ext.reference.radial import RADIAL_FUNCTIONS

_DESCENT_FROM = 3000  # rows; with fewer, moving the centres overfits


class Fit(NamedTuple):
    weights: Weights  # of a network over (x - mean) / scale
    mean: Tensor
    scale: Tensor
    width: float  # before any descent
    losses: list[float]  # of each epoch of descent


def _centers(x: Tensor, count: int, held: int, generator: Generator) -> Tensor:
    """Off the first `held` rows if the others are enough, so that those stay a fair test."""
    if len(x) <= count:
        return distinct(x)
    for rows in (x[min(held, len(x) // 4, len(x) - count) :], x):
        found = place_centers(rows.float(), count, "kmeans", 1, generator, exactly=False, growth=1)
        if len(found) == count:
            break
    return found.double()


def _closed_form(
    rows: Rows, task: Task, centers: Tensor, choice: Choice, kernel: str, held: int
) -> tuple[Weights, float]:
    """Also the loss on the first `held` rows, each left out in turn."""
    if RADIAL_FUNCTIONS[kernel].definite and torch.equal(centers, rows.x):
        solver = ridge.on_rows(rows, choice.width, kernel)
    else:
        solver = ridge.on_centers(rows, centers, choice.width, kernel, held)
    weight, scores, error = solver(choice.penalty)
    if error == torch.inf:
        raise FloatingPointError("the weights have no stable solution; try another kernel or width")
    factor = task.factor(scores, rows)
    sigmas = centers.new_full((len(centers),), choice.width)
    weights = Weights(centers, sigmas, factor * weight.t(), factor * rows.mean_target())
    return weights, task.loss(factor * scores[:held], rows[:held]).item()


def fit_network(
    rows: Rows,
    *,
    indicators: int,
    count: int,
    kernel: str,
    width: float | None,
    epochs: int | None,
    generator: Generator,
    progress: bool | None,
) -> Fit:
    """For finite float64 rows, whose last columns are `indicators` of categories.

    The other options are those of the estimators.
    """
    task, mean = Classes() if rows.classes else Values(), average(rows.x, rows.weights)
    rows = rows[torch.randperm(len(rows), generator=generator, device=mean.device)]
    x = rows.x.sub_(mean)
    scales = scalings(rows, mean, indicators)
    if width and epochs:  # only the penalty is open, and descent has none
        choice = Choice(scales[0], width, 0)
    else:
        choice = search(rows, scales[:1] if width else scales, count, width, kernel)
    x /= choice.scale
    most = min(ridge.MOST_CHECKED, MOST_OUTPUTS // rows.outputs)
    held = 0 if epochs else max(min(len(x) // 5, most), 320)
    centers = _centers(x, count, held, generator)
    if not epochs:
        weights, rival = _closed_form(rows, task, centers, choice, kernel, held)
        closed = Fit(weights, mean, choice.scale, choice.width, [])
        if epochs == 0 or len(x) < _DESCENT_FROM:
            return closed

    # Kernels broader than usual suit a solver, but are too alike for descent.
    start = width or min(choice.width, usual_width(x, kernel))
    hidden = None if progress is None else not progress
    with tqdm(total=epochs, unit="epoch", leave=False, disable=hidden) as bar:
        descent = Descent(rows, task, centers, start, kernel, width is None, generator, bar.update)
        if epochs:
            descent.run(epochs)
        elif not descent.race(held, rival):
            return closed
    weights, factors = descent.result()
    if not all(tensor.isfinite().all() for tensor in weights):
        raise FloatingPointError("training diverged; try another kernel or width")
    return Fit(weights, mean, choice.scale / factors, start, descent.losses)
