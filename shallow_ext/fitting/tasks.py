"""What differs between predicting classes and predicting values."""

from torch import Tensor
from torch.nn.functional import cross_entropy

_SMOOTHING = 0.015


class Classes:
    """Targets are one-hot, and outputs are logits."""

    rates = (0.2, 0.2)  # of descent, for the output weights and the bias

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(outputs, y, label_smoothing=_SMOOTHING)

    def slope(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The gradient of `loss`, times the number of rows."""
        return outputs.softmax(1).sub_(y, alpha=1 - _SMOOTHING).sub_(_SMOOTHING / y.shape[1])

    def factor(self, left_out: Tensor, y: Tensor, rows: int) -> float:
        """Least squares gives scores near 0 and 1. This makes calibrated logits of them."""
        soft = y + (1 / y.shape[1] - y) / (rows + 1)
        return min((1.25**n for n in range(20)), key=lambda f: cross_entropy(f * left_out, soft))


class Values:
    """Targets have mean 0 and spread 1."""

    rates = (0.02, 0.0)

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The mean squared error at the best bias, which is known and need not be learned."""
        return (outputs - y).var(0, correction=0).mean()

    def slope(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The gradient of `loss`, up to a factor."""
        errors = outputs - y
        return errors.sub_(errors.mean(0))

    def factor(self, left_out: Tensor, y: Tensor, rows: int) -> float:
        return 1.0


Task = Classes | Values
