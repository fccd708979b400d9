"""Gradient descent on the centres, their widths, the output layer and the columns' scales."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from shallow_ext import functional
from shallow_ext.fitting.adam import Adam
from shallow_ext.fitting.tasks import Task
from shallow_ext.fitting.weights import Weights

_BATCH = 256
_FIRST_CHECK = 48  # steps


class Descent:
    """In float32. `losses` has the mean loss of each epoch so far."""

    def __init__(
        self,
        x: Tensor,
        y: Tensor,
        task: Task,
        centers: Tensor,
        width: float,
        kernel: str,
        rescale: bool,
        generator: Generator,
        on_epoch: Callable[[], object],
    ) -> None:
        self._x, self._y, self._task, self._kernel = x.float(), y.float(), task, kernel
        self._generator, self._on_epoch = generator, on_epoch
        zeros, (count, features), outputs = self._x.new_zeros, centers.shape, y.shape[1]
        # Widths and column gains are learned as logarithms.
        starts = [centers.float(), zeros(count) + math.log(width), zeros(outputs, count)]
        starts += [zeros(outputs), zeros(features)]
        rates = [0.04 * width, 0.01, *task.rates, 0.03 * rescale]
        self._adam = Adam(starts, rates, memory=0.95)
        self._average = self._adam.values.clone()
        self.losses: list[float] = []

    def _outputs(self, x: Tensor, parameters: list[Tensor]) -> Tensor:
        """Without the bias."""
        centers, log_widths, weight, _, log_gains = parameters
        gains = log_gains.exp()
        return functional.rbf_linear(
            x * gains, centers * gains, log_widths.exp(), weight, None, self._kernel
        )

    def _step(self, x: Tensor, y: Tensor, share: float) -> Tensor:
        *layers, bias, log_gains = parameters = self._adam.parameters
        with torch.enable_grad():
            raw = self._outputs(x, parameters)
        # Centred on the batch. Broad activations all rise and fall together, and that one direction
        # would otherwise limit the rate of all the others.
        outputs = raw + (bias - raw.mean(0))
        slope = self._task.slope(outputs, y)
        mean = slope.mean(0)
        with torch.enable_grad():  # given `grad_outputs` instead, torch would first import SymPy
            total = raw.reshape(-1).dot(slope.sub_(mean).reshape(-1))
        *gradients, for_gains = torch.autograd.grad(total, [*layers, log_gains])
        self._adam.step([*gradients, mean * len(x), for_gains], share)
        return outputs

    def _train(self, epochs: int, held: int = 0, cooling: bool = False, pace: float = 1) -> None:
        """On all but the first `held` rows. With `cooling` the pace falls evenly to 0."""
        count = len(self._x) - held
        batches = math.ceil(count / _BATCH)
        for epoch in range(epochs):
            order = torch.randperm(count, generator=self._generator, device=self._x.device)
            x, y = (whole[held:].index_select(0, order) for whole in (self._x, self._y))
            outputs: list[Tensor] = []
            for batch in zip(x.tensor_split(batches), y.tensor_split(batches), strict=True):
                done = (epoch + len(outputs) / batches) / epochs
                outputs.append(self._step(*batch, pace * (1 - done if cooling else 1)))
                if held:
                    self._average.lerp_(self._adam.values, 0.05)
            self.losses.append(self._task.loss(torch.cat(outputs), y).item())
            self._on_epoch()

    def run(self, epochs: int) -> None:
        # A long run takes finer steps. At full rates it would mostly learn the noise.
        pace = min(1, 20 / epochs)
        self._train(epochs // 2, pace=pace)
        self._train(epochs - epochs // 2, cooling=True, pace=pace)

    def _held_loss(self, held: int) -> float:
        parameters = self._adam.split(self._average)
        raw = self._outputs(self._x[:held], parameters)
        return self._task.loss(raw + (parameters[3] - raw.mean(0)), self._y[:held]).item()

    def race(self, held: int, rival: float) -> bool:
        """Whether descent beats the loss `rival` on the first `held` rows. If so, it is finished.

        It trains on the other rows, for as long again after each check that gives hope. What is
        checked is a running average of the parameters, which shows where cooling would lead.
        """
        batches = math.ceil((len(self._x) - held) / _BATCH)
        most_epochs = max(400 / batches, min(20, 5000 / batches), 4)
        best, kept, epochs = math.inf, (self._average, 0), math.ceil(_FIRST_CHECK / batches)
        while True:
            self._train(epochs - len(self.losses), held)
            loss = self._held_loss(held)
            if (gain := best - loss) > 0:
                best, kept = loss, (self._average.clone(), epochs)
            hopeful = gain > 0.02 * loss and loss - 2 * gain < rival
            # A winner's last doubling is its cooling.
            if not hopeful or (4 if best < rival else 2) * epochs > most_epochs:
                break
            epochs *= 2
        if best < rival:
            values, epochs = kept
            self._adam.values.copy_(values)
            del self.losses[epochs:]
            self._train(epochs if hopeful else math.ceil(epochs / 2), cooling=True)
        return best < rival

    def result(self) -> tuple[Weights, Tensor]:
        """The weights, and the gain on each column of the inputs that they expect."""
        parameters = self._adam.split(self._adam.values)
        centers, log_widths, weight, bias, log_gains = parameters
        bias, gains = bias - self._outputs(self._x, parameters).mean(0), log_gains.exp()
        return Weights(centers * gains, log_widths.exp(), weight, bias), gains
