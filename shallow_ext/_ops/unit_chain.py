"""The operator for a chain of any kind of unit."""

from torch import Generator, Tensor

from shallow_ext._core.library import operator, use_kernels
from shallow_ext._ops.layout import is_item_major, item_major_copy
from shallow_ext.chain import Chain, Draws
from shallow_ext.ratings import Ratings
from shallow_ext.reference import rbm as plain
from shallow_ext.reference.noise import draw_key
from shallow_ext.units import Binary, Gaussian

_unit_chain = operator("unit_chain")


def run_chain(chain: Chain, generator: Generator | None, row_ids: Tensor | None = None) -> Draws:
    """`reference.rbm.run_chain`, on the kernels where they can run."""
    units, v0, W, a, b, U, k, clamp, beta, h = chain
    if not use_kernels(W):
        return plain.run_chain(chain, generator, row_ids)
    a, W = plain.resting_logits(units, v0, W, a, U), W.flatten(1)
    if W.is_cpu and not is_item_major(W):
        W = item_major_copy(W)
    sigma = units.log_sigma.exp() if isinstance(units, Gaussian) else None
    batch = (v0.values, v0.offsets, v0.items) if isinstance(v0, Ratings) else (v0, None, None)
    given = *batch, h, W, a, b.reshape(-1), sigma, clamp, beta
    masked = not (isinstance(units, Binary) and units.missing_as is None)
    vk, *hidden = _unit_chain(*given, draw_key(W, generator), row_ids, units.states, k, masked)
    return Draws(v0.with_values(vk) if isinstance(v0, Ratings) else vk, *hidden)
