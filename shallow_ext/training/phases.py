"""The positive and negative phases of one batch: everything that the update needs."""

from typing import NamedTuple

from torch import Generator, Tensor

from shallow_ext.layers.rbm import RBM
from shallow_ext.ratings import Ratings, offsets_of
from shallow_ext.training.shard import Batch
from shallow_ext.visible import Visible


class Phases(NamedTuple):
    v0: Ratings
    vk: Tensor  # beside v0.values
    ph0: Tensor
    phk: Tensor


def fastest_form(ratings: Ratings, complete: bool) -> Visible:
    """With nothing missing, the values are the dense matrix, which has kernels of its own."""
    return ratings.values.view(ratings.shape) if complete else ratings


def masked_phases(
    rbm: RBM, batch: Batch, k: int, generator: Generator, complete: bool, chains: Tensor | None
) -> Phases:
    """Over the rated entries. `chains` holds the state of persistent chains, and is moved on."""
    v0 = batch.ratings
    start = v0 if chains is None else v0.with_values(chains[batch.places])
    vk, ph0, phk = rbm.gibbs(
        fastest_form(start, complete), k, generator=generator, row_ids=batch.user_ids
    )
    vk = vk.reshape(-1) if complete else vk.values
    if chains is not None:
        chains[batch.places] = vk
        ph0, _ = rbm.sample_h(fastest_form(v0, complete), generator=generator)
    return Phases(v0, vk, ph0, phk)


def implicit_phases(rbm: RBM, batch: Batch, k: int, generator: Generator) -> Phases:
    """Over all items, with "not rated" as 0. Most are 0 before and after, and are left out."""
    v0, users = batch.ratings, batch.ratings.users()
    ph0, h = rbm.sample_h(v0, generator=generator, row_ids=batch.user_ids)
    for _ in range(k):
        before, drawn = rbm.sample_v(h, generator=generator, row_ids=batch.user_ids)
        involved = drawn.bool()
        involved[users, v0.items] = True
        rows, items = involved.nonzero(as_tuple=True)
        offsets = offsets_of(rows.bincount(minlength=len(v0)))
        vk = Ratings._trusted(offsets, items.int(), drawn[rows, items], rbm.nv)
        phk, h = rbm.sample_h(vk, generator=generator, row_ids=batch.user_ids)
    before.zero_()[users, v0.items] = v0.values  # the probabilities' memory, reused
    return Phases(vk.with_values(before[rows, items]), vk.values, ph0, phk)
