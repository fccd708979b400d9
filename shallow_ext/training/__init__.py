"""Training an RBM by contrastive divergence."""

from shallow_ext.training.recipe import Recipe
from shallow_ext.training.run import Epoch
from shallow_ext.training.trainer import train_rbm

__all__ = ["Epoch", "Recipe", "train_rbm"]
