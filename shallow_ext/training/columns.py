"""What the data say of each visible unit, over all processes, and the biases that start from it."""

from typing import NamedTuple

import torch
from torch import Tensor

from shallow_ext.layers.parameters import assign, is_frozen
from shallow_ext.layers.rbm import RBM
from shallow_ext.ratings import Ratings, item_totals, smoothed_means
from shallow_ext.reference.rbm import inputs_of
from shallow_ext.training.group import ProcessGroup
from shallow_ext.training.shard import Shard

_MOST_SPREADS = 6  # from a column's origin to its farthest value


class Columns(NamedTuple):
    """Of Gaussian units."""

    means: Tensor
    origins: Tensor  # the means, or 0 in a column with gaps, which then feed what a mean would
    spreads: Tensor  # around the means
    scales: Tensor  # around the origins


def _totals(ratings: Ratings, group: ProcessGroup) -> Tensor:
    totals = item_totals(ratings)
    return group.total(totals.to(ratings.device)).cpu() if group.size > 1 else totals


def measure_columns(shard: Shard, group: ProcessGroup) -> Columns:
    ratings = shard.ratings
    sums, counts = _totals(ratings, group)
    means, items = sums / counts.clamp_min(1), ratings.items.cpu().long()
    gaps = (ratings.values.cpu().double() - means[items]).abs_()
    mean_gaps, squares = (
        _totals(ratings.with_values(terms.to(ratings.device)), group)[0] / counts.clamp_min(1)
        for terms in (gaps, gaps.square())
    )
    farthest = torch.zeros_like(means).scatter_reduce(0, items, gaps, "amax")
    farthest = group.join([farthest[None].to(ratings.device)])[0].amax(0).cpu()
    spreads = squares.sqrt().maximum(farthest / _MOST_SPREADS)
    # A column that nearly never varies, as a pixel at the edge, says too little of its own units.
    varies = (mean_gaps > squares.sqrt() / 4) & (spreads > 1e-7 * means.abs())
    usual = spreads[varies].median().nan_to_num(1).maximum(1e-4 * means.abs())
    usual = usual.where(farthest <= 1e-7 * means.abs(), usual.minimum(10 * farthest))
    spreads = spreads.where(varies, spreads.maximum(usual))
    origins = means * (counts == shard.total_users)
    found = means, origins, spreads, spreads.hypot(means - origins)
    return Columns(*(tensor[None].to(ratings.device, ratings.dtype) for tensor in found))


def _gaussian_start(rbm: RBM, columns: Columns) -> dict[str, Tensor]:
    """W keeps its meaning in units of the widths, and `a` its meaning at the middle of the data."""
    W, a, b, *_, log_sigma = rbm.weights()
    new = log_sigma if is_frozen(rbm, "log_sigma") else columns.spreads.log()
    scaled = W * (new - log_sigma).exp() * columns.spreads / columns.scales
    middle = a + (b * (-2 * log_sigma).exp()) @ W.t()
    a = middle - (columns.origins * (-2 * new).exp()) @ scaled.t()
    return {"W": scaled, "a": a, "b": columns.means, "log_sigma": new}


@torch.no_grad()
def set_biases(rbm: RBM, shard: Shard, implicit: bool, group: ProcessGroup) -> None:
    """Starts from the independent units that fit best, drawn a little toward the overall rate."""
    if rbm.visible == "gaussian":
        start = _gaussian_start(rbm, measure_columns(shard, group))
    elif rbm.visible == "categorical":
        counts = _totals(inputs_of(rbm.units(), shard.ratings)[0], group)[1].view(rbm.b.shape) + 0.5
        start = {"b": counts.log() - counts.log().mean(2, keepdim=True)}
    else:
        liked, rated = _totals(shard.ratings, group)
        rated = torch.full_like(rated, shard.total_users) if implicit else rated
        start = {"b": smoothed_means(liked, rated).logit().to(shard.ratings.dtype)[None]}
    try:
        assign(rbm, **start)
    except ValueError as error:
        raise ValueError(f"{error}, and pass biases_from_data=False") from None
