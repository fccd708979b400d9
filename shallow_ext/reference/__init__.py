"""The pure-torch twin of `shallow_ext.functional`: the same signatures, on any device.

It is the oracle in the tests, and the path taken where the kernels cannot run.
"""

from shallow_ext.reference.radial import KERNELS
from shallow_ext.reference.rbf import rbf, rbf_linear, rbf_logsumexp, squared_distances
from shallow_ext.reference.rbm import GibbsResult, gibbs, sample_h, sample_v

__all__ = [
    "KERNELS",
    "GibbsResult",
    "gibbs",
    "rbf",
    "rbf_linear",
    "rbf_logsumexp",
    "sample_h",
    "sample_v",
    "squared_distances",
]
