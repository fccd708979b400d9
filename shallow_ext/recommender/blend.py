"""A multinomial logistic regression that weighs several opinions of a rating's level."""

import torch
from torch import Tensor

_PRECISION = 200  # of the prior around the usual weights


def fitted_blend(opinions: Tensor, prior: Tensor, truth: Tensor, usual: Tensor) -> Tensor:
    """The likeliest weights, for logits of `opinions @ weights + prior`.

    `opinions` is (ratings, levels, weights). With few ratings the weights stay near `usual`.
    """
    weights, count = usual.clone(), max(len(truth), 1)
    wanted = opinions[torch.arange(len(truth)), truth].sum(0)
    optimizer = torch.optim.LBFGS(
        [weights], max_iter=50, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        log_chances, shift = (opinions @ weights + prior).log_softmax(1), weights - usual
        expected = log_chances.exp().flatten() @ opinions.flatten(0, 1)
        weights.grad = (expected - wanted + _PRECISION * shift) / count
        return (
            _PRECISION / 2 * shift @ shift - log_chances.gather(1, truth[:, None]).sum()
        ) / count

    optimizer.step(loss)
    return weights.requires_grad_(False)
