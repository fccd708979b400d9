"""What differs between predicting classes and predicting values."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from shallow_ext.estimators.fitting.rows import Rows, average

_SMOOTHING = 0.015


class Classes:
    """Outputs are logits."""

    rates = (0.2, 0.2)  # of descent, for the output weights and the bias

    def loss(self, outputs: Tensor, rows: Rows) -> Tensor:
        losses = cross_entropy(outputs, rows.y, label_smoothing=_SMOOTHING, reduction="none")
        return average(losses, rows.weights)

    def slope(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The gradient of each row's loss."""
        return outputs.softmax(1).sub_(y, alpha=1 - _SMOOTHING).sub_(_SMOOTHING / y.shape[1])

    def factor(self, left_out: Tensor, rows: Rows) -> float:
        """Least squares gives scores near 0 and 1. This makes calibrated logits of them."""
        first, doubt = rows[: len(left_out)], 1 / (len(rows) + 1)

        def loss(factor: float) -> Tensor:
            losses = cross_entropy(
                factor * left_out, first.y, label_smoothing=doubt, reduction="none"
            )
            return average(losses, first.weights)

        return min((1.25**n for n in range(20)), key=loss)

    def constant(self, rows: Rows) -> Tensor:
        """The best outputs for a network that ignores its inputs."""
        return rows.mean_target().log()


class Values:
    """Targets have mean 0 and spread 1."""

    rates = (0.02, 0.0)

    def loss(self, outputs: Tensor, rows: Rows) -> Tensor:
        """The mean squared error at the best bias, which is known and need not be learned."""
        errors = outputs - rows.y
        return average((errors - average(errors, rows.weights)).square(), rows.weights).mean()

    def slope(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The gradient of each row's loss, up to a factor and a constant."""
        errors = outputs - y
        return errors.sub_(errors.mean(0))

    def factor(self, left_out: Tensor, rows: Rows) -> float:
        return 1.0

    def constant(self, rows: Rows) -> Tensor:
        return rows.mean_target()


Task = Classes | Values
