"""The fused functions. `shallow_ext.reference` has a pure-torch twin of each."""

from shallow_ext._ops import fakes as _fakes  # noqa: F401 (registers them)
from shallow_ext.functional.rbf import rbf, rbf_linear, rbf_logsumexp, squared_distances
from shallow_ext.functional.rbm import gibbs, sample_h, sample_v
from shallow_ext.reference import KERNELS, GibbsResult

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
