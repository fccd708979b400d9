"""A fitted network's numbers."""

from typing import NamedTuple

import torch
from torch import Tensor

from shallow_ext.layers.rbf import RBFNet

_NAMES = ("rbf.centers", "rbf.sigmas", "linear.weight", "linear.bias")


class Weights(NamedTuple):
    """In the order that `functional.rbf_linear` takes them."""

    centers: Tensor
    sigmas: Tensor
    weight: Tensor
    bias: Tensor

    @classmethod
    def of(cls, state: dict[str, Tensor]) -> "Weights":
        return cls(*(state[name] for name in _NAMES))

    def as_network(self, kernel: str) -> RBFNet:
        """In float64, and frozen."""
        count, features = self.centers.shape
        with torch.random.fork_rng([]):  # leaves the caller's generator alone
            net = RBFNet(features, count, len(self.bias), kernel, device="cpu", dtype=torch.float64)
        net.to(self.centers.device).load_state_dict(dict(zip(_NAMES, self, strict=True)))
        return net.requires_grad_(False)
