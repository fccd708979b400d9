"""Gradient descent on the centres, their widths, the output layer and the columns' scales."""

import math
from collections import deque
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from shallow_ext import functional
from shallow_ext._core.tensors import blocks, write_all
from shallow_ext.estimators.fitting.rows import MOST_OUTPUTS, Rows, average
from shallow_ext.estimators.fitting.tasks import Task
from shallow_ext.estimators.fitting.weights import Weights

_BATCH = 256
_FIRST_CHECK = 48  # steps
_USUAL_SPREAD = 0.1


def _copies(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor.detach().clone() for tensor in tensors]


class Descent:
    """In float32. `losses` has the mean loss of each epoch so far."""

    def __init__(
        self,
        rows: Rows,
        task: Task,
        centers: Tensor,
        width: float,
        kernel: str,
        rescale: bool,
        generator: Generator,
        on_epoch: Callable[[], object],
    ) -> None:
        self._rows, self._task, self._kernel = rows.float(), task, kernel
        self._generator, self._on_epoch = generator, on_epoch
        zeros, (count, features), outputs = self._rows.x.new_zeros, centers.shape, rows.outputs
        # Widths and column factors are learned as logarithms.
        starts = [centers.float(), zeros(count) + math.log(width), zeros(outputs, count)]
        starts += [zeros(outputs), zeros(features)]
        # The rates suit activations from 0 to 1. Those of a growing kernel spread further.
        activations = functional.rbf(self._rows.x[:_BATCH], starts[0], starts[1].exp(), kernel)
        spread = (
            float(activations.std(0, correction=0).mean()) if activations.abs().max() > 1.001 else 0
        )
        rates = [
            0.04 * width,
            0.01,
            task.rates[0] / max(spread / _USUAL_SPREAD, 1),
            task.rates[1],
            0.03 * rescale,
        ]
        self._parameters = [start.clone().requires_grad_() for start in starts]
        groups = [{"params": [p], "rate": r} for p, r in zip(self._parameters, rates, strict=True)]
        self._adam = torch.optim.Adam(groups, betas=(0.9, 0.95), eps=1e-6, fused=True)
        self._average = _copies(starts)
        self.losses: list[float] = []

    def _outputs(self, x: Tensor, parameters: list[Tensor]) -> Tensor:
        """Without the bias."""
        centers, log_widths, weight, _, log_factors = parameters
        factors = log_factors.exp()
        return functional.rbf_linear(
            x * factors, centers * factors, log_widths.exp(), weight, None, self._kernel
        )

    def _step(self, batch: Rows, share: float) -> Tensor:
        bias = self._parameters[3]
        with torch.enable_grad():
            raw = self._outputs(batch.x, self._parameters)
        # Centred on the batch. Broad activations all rise and fall together, and that one direction
        # would otherwise limit the rate of all the others.
        outputs = raw + (bias - average(raw, batch.weights))
        slope = self._task.slope(outputs, batch.targets())
        mean, size = average(slope, batch.weights), float(len(batch))
        slope -= mean
        if batch.weights is not None:
            slope, size = slope * batch.weights[:, None], float(batch.weights.sum())
        raw.backward(slope)
        bias.grad = mean * size
        for group in self._adam.param_groups:
            group["lr"] = share * group["rate"]
        self._adam.step()
        self._adam.zero_grad()
        return outputs

    def _train(self, epochs: int, held: int = 0, cooling: bool = False, pace: float = 1) -> None:
        """On all but the first `held` rows. With `cooling` the pace falls evenly to 0."""
        count = len(self._rows) - held
        batches = math.ceil(count / _BATCH)
        size, longer = divmod(count, batches)
        starts = [number * size + min(number, longer) for number in range(batches + 1)]
        for epoch in range(epochs):
            order = torch.randperm(count, generator=self._generator, device=self._rows.x.device)
            rows = self._rows[held:][order]
            outputs = deque[Tensor](maxlen=max(MOST_OUTPUTS // (_BATCH * rows.outputs), 1))
            for number in range(batches):
                done = (epoch + number / batches) / epochs
                batch = rows[starts[number] : starts[number + 1]]
                outputs.append(self._step(batch, pace * (1 - done if cooling else 1)))
                if held:
                    for mean, parameter in zip(self._average, self._parameters, strict=True):
                        mean.lerp_(parameter, 0.05)
            last = torch.cat(list(outputs))
            self.losses.append(self._task.loss(last, rows[-len(last) :]).item())
            self._on_epoch()

    def run(self, epochs: int) -> None:
        # A long run takes finer steps. At full rates it would mostly learn the noise.
        pace = min(1, 20 / epochs)
        self._train(epochs // 2, pace=pace)
        self._train(epochs - epochs // 2, cooling=True, pace=pace)

    def _held_loss(self, held: int) -> float:
        parameters, rows = self._average, self._rows[:held]
        raw = self._outputs(rows.x, parameters)
        return self._task.loss(raw + (parameters[3] - average(raw, rows.weights)), rows).item()

    def race(self, held: int, rival: float) -> bool:
        """Whether descent beats the loss `rival` on the first `held` rows. If so, it is finished.

        It trains on the other rows, for as long again after each check that gives hope. What is
        checked is a running average of the parameters, which shows where cooling would lead.
        """
        batches = math.ceil((len(self._rows) - held) / _BATCH)
        most_epochs = max(400 / batches, min(20, 5000 / batches), 4)
        best, kept, epochs = math.inf, (self._average, 0), math.ceil(_FIRST_CHECK / batches)
        while True:
            self._train(epochs - len(self.losses), held)
            loss = self._held_loss(held)
            if (gain := best - loss) > 0:
                best, kept = loss, (_copies(self._average), epochs)
            hopeful = gain > 0.02 * loss and loss - 2 * gain < rival
            # A winner's last doubling is its cooling.
            if not hopeful or (4 if best < rival else 2) * epochs > most_epochs:
                break
            epochs *= 2
        if best < rival:
            values, epochs = kept
            write_all(self._parameters, values)
            del self.losses[epochs:]
            self._train(epochs if hopeful else math.ceil(epochs / 2), cooling=True)
        return best < rival

    def _mean(self, of: Callable[[Rows], Tensor]) -> Tensor:
        """Of a figure that is itself a mean over rows, taken in blocks."""
        parts = [self._rows[b] for b in blocks(len(self._rows), self._rows.outputs, MOST_OUTPUTS)]
        sizes = [len(p) if p.weights is None else float(p.weights.sum()) for p in parts]
        return average(torch.stack([of(part) for part in parts]), self._rows.x.new_tensor(sizes))

    def result(self) -> tuple[Weights, Tensor]:
        """The weights, and the factor on each column of the inputs that they expect."""
        parameters = _copies(self._parameters)
        centers, log_widths, weight, bias, log_factors = parameters
        mean = self._mean(lambda rows: average(self._outputs(rows.x, parameters), rows.weights))
        constant, factors = self._task.constant(self._rows), log_factors.exp()

        def loss(share: float) -> Tensor:
            def of(rows: Rows) -> Tensor:
                outputs = self._outputs(rows.x, parameters) + (bias - mean) if share else constant
                return self._task.loss(constant.lerp(outputs, share).expand(len(rows), -1), rows)

            return self._mean(of)

        # A short run may end in an overshoot, and is then drawn back toward the constant.
        share = 1.0 if loss(1) <= loss(0) else min((0.5, 0.25, 0.1, 0.03, 0.0), key=loss)
        bias = constant.lerp(bias - mean, share)
        return Weights(centers * factors, log_widths.exp(), share * weight, bias), factors
