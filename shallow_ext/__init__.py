"""Fused CUDA and SIMD kernels for RBF networks and restricted Boltzmann machines."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

# A checkout has no compiled library. Python started there finds the installed one this way.
__path__ = pkgutil.extend_path(__path__, __name__)

from shallow_ext import functional, reference
from shallow_ext._core.library import build_info
from shallow_ext.layers.rbf import RBF, RBFNet
from shallow_ext.layers.rbm import RBM
from shallow_ext.ratings import Ratings

if TYPE_CHECKING:
    from shallow_ext.files.ratings import read_ratings, read_titles
    from shallow_ext.files.table import read_table
    from shallow_ext.recommender import Recommender
    from shallow_ext.training import Recipe, train_rbm

# Imported at first use, so that users of the layers do not wait for pandas.
_ON_DEMAND = {
    "Recipe": "training",
    "train_rbm": "training",
    "Recommender": "recommender",
    "read_ratings": "files.ratings",
    "read_titles": "files.ratings",
    "read_table": "files.table",
}

__all__ = [
    "RBF",
    "RBM",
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


def __getattr__(name: str) -> Any:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module 'shallow_ext' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shallow_ext.{_ON_DEMAND[name]}"), name)
