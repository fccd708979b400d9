"""Fused CUDA and SIMD kernels for RBF networks and restricted Boltzmann machines."""

import pkgutil

# A checkout has no compiled library. Python started there finds the installed one this way.
__path__ = pkgutil.extend_path(__path__, __name__)

from shallow_ext import functional, reference
from shallow_ext._core.library import build_info
from shallow_ext.files.ratings import read_ratings, read_titles
from shallow_ext.files.table import read_table
from shallow_ext.layers.interpolator import RBFInterpolator
from shallow_ext.layers.rbf import RBF, RBFNet
from shallow_ext.layers.rbm import RBM
from shallow_ext.ratings import Ratings
from shallow_ext.recommender import Recommender
from shallow_ext.training import Recipe, train_rbm

__all__ = [
    "RBF",
    "RBM",
    "RBFInterpolator",
    "RBFNet",
    "Ratings",
    "Recipe",
    "Recommender",
    "build_info",
    "functional",
    "read_ratings",
    "read_table",
    "read_titles",
    "reference",
    "train_rbm",
]
