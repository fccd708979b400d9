"""Adam for a few small tensors.

torch.optim spends a second importing the compiler, and as long on a step as the network does.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


class Adam:
    """`values` holds copies of the tensors end to end, and `parameters` are views of it.

    `memory` is the decay of the mean square, β₂.
    """

    def __init__(self, tensors: Sequence[Tensor], rates: Sequence[float], memory: float) -> None:
        self._shapes, self._memory, self._steps = [t.shape for t in tensors], memory, 0
        self.values = _flat(tensors).detach()
        self.parameters = [part.requires_grad_() for part in self.split(self.values.data)]
        self._rates = _flat([torch.full_like(t, r) for t, r in zip(tensors, rates, strict=True)])
        self._mean, self._square = torch.zeros_like(self.values), torch.zeros_like(self.values)

    def split(self, values: Tensor) -> list[Tensor]:
        parts = values.split([shape.numel() for shape in self._shapes])
        return [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def step(self, gradients: Sequence[Tensor], share: float = 1.0) -> None:
        """At that share of the rates."""
        gradient = _flat(gradients)
        self._steps += 1
        self._mean.lerp_(gradient, 0.1)
        # The floor keeps idle entries out of the slow subnormal range, and the division finite.
        self._square.lerp_(gradient.square_().add_(1e-12), 1 - self._memory)
        size = share * (1 - self._memory**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        moves = torch.rsqrt(self._square, out=gradient).mul_(self._mean)
        self.values.addcmul_(moves, self._rates, value=-size)
