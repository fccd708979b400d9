"""A multinomial logistic regression that weighs several predictors of a rating's level."""

import torch
from torch import Tensor

_PRECISION = 200  # of the prior around the usual weights


def fitted_blend(predictors: Tensor, prior: Tensor, truth: Tensor, usual: Tensor) -> Tensor:
    """The likeliest weights, for logits of `predictors @ weights + prior`.

    `predictors` is (ratings, levels, weights). With few ratings the weights stay near `usual`.
    """
    weights, count = usual.clone(), max(len(truth), 1)
    wanted = predictors[torch.arange(len(truth)), truth].sum(0)
    optimizer = torch.optim.LBFGS(
        [weights], max_iter=50, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        log_chances, shift = (predictors @ weights + prior).log_softmax(1), weights - usual
        expected = log_chances.exp().flatten() @ predictors.flatten(0, 1)
        weights.grad = (expected - wanted + _PRECISION * shift) / count
        return (
            _PRECISION / 2 * shift @ shift - log_chances.gather(1, truth[:, None]).sum()
        ) / count

    optimizer.step(loss)
    return weights.requires_grad_(False)
