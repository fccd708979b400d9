"""Gibbs chains and RBM training in pure torch, with the -1 marker feeding the hidden units."""

from collections.abc import Callable

import torch
from torch import Tensor

Chain = tuple[Tensor, Tensor, Tensor]
Step = Callable[..., tuple[Tensor, Tensor]]  # from v and the weights to p(h|v) and the next v


def _sample(inputs: Tensor, weights: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    product = torch.mm(inputs, weights)
    probabilities = torch.sigmoid(product + bias.expand_as(product))
    return probabilities, torch.bernoulli(probabilities)


def textbook(v0: Tensor, W: Tensor, a: Tensor, b: Tensor, k: int) -> Chain:
    ph0, vk = _sample(v0, W.t(), a)[0], v0
    for _ in range(k):
        vk = _sample(_sample(vk, W.t(), a)[1], W, b)[1]
        vk[v0 < 0] = v0[v0 < 0]
    return vk, ph0, _sample(vk, W.t(), a)[0]


def draw(probabilities: Tensor) -> Tensor:
    return torch.rand_like(probabilities).lt_(probabilities)


def dense(v0: Tensor, W: Tensor, a: Tensor, b: Tensor, k: int, masked: bool = True) -> Chain:
    missing = v0 < 0 if masked else None
    ph0 = phk = torch.addmm(a, v0, W.t()).sigmoid_()
    for _ in range(k):
        vk = draw(torch.addmm(b, draw(phk), W).sigmoid_())
        vk = vk if missing is None else torch.where(missing, v0, vk)
        phk = torch.addmm(a, vk, W.t()).sigmoid_()
    return vk, ph0, phk


def binary_step(v: Tensor, W: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    ph = torch.addmm(a, v, W.t()).sigmoid_()
    return ph, draw(torch.addmm(b, draw(ph), W).sigmoid_())


def gaussian_step(
    v: Tensor, W: Tensor, a: Tensor, b: Tensor, log_sigma: Tensor
) -> tuple[Tensor, Tensor]:
    sigma = log_sigma.exp()
    ph = torch.addmm(a, v / sigma.square(), W.t()).sigmoid_()
    return ph, torch.addmm(b, draw(ph), W).addcmul_(torch.randn_like(v), sigma)


def categorical_step(v: Tensor, W: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """A running sum and one uniform for each unit, which is quicker than `multinomial`."""
    flat = W.flatten(1)
    inputs = v.new_zeros(*v.shape, W.shape[2]).scatter_(2, v.long()[..., None], 1)
    ph = torch.addmm(a, inputs.flatten(1), flat.t()).sigmoid_()
    sums = torch.addmm(b.flatten(1), draw(ph), flat).view_as(inputs).exp_().cumsum(2)
    goals = torch.rand_like(v)[..., None] * sums[..., -1:]
    return ph, (sums[..., :-1] <= goals).sum(2, dtype=v.dtype)


def chain_of(step: Step, v: Tensor, weights: list[Tensor], k: int) -> tuple[Tensor, Tensor]:
    """(vk, ph0). It is spared phk."""
    ph0, v = step(v, *weights)
    for _ in range(k - 1):
        v = step(v, *weights)[1]
    return v, ph0


def sparse(rated: Tensor, W: Tensor, a: Tensor, b: Tensor, k: int) -> Chain:
    """`rated` is v0 + 1 as a CSR tensor. vk comes back as the values of its rated entries."""
    rows, columns = rated.crow_indices(), rated.col_indices()

    def like_rated(values: Tensor) -> Tensor:
        return torch.sparse_csr_tensor(rows, columns, values, rated.shape, check_invariants=False)

    unrated, biases = a - W.sum(1), like_rated(b[0, columns])
    ph0 = phk = torch.addmm(unrated, rated, W.t()).sigmoid_()
    for _ in range(k):
        vk = draw(torch.sparse.sampled_addmm(biases, draw(phk), W).values().sigmoid_())
        phk = torch.addmm(unrated, like_rated(vk + 1), W.t()).sigmoid_()
    return vk, ph0, phk


def sparse_from_dense(v0: Tensor, W: Tensor, a: Tensor, b: Tensor, k: int) -> Chain:
    """The same for a dense batch in and out. This is quicker than `to_sparse_csr`."""
    users, items = (v0 >= 0).nonzero(as_tuple=True)
    starts = torch.searchsorted(users, torch.arange(len(v0) + 1, device=v0.device))
    rated = torch.sparse_csr_tensor(
        starts, items, v0[users, items] + 1, v0.shape, check_invariants=False
    )
    vk, ph0, phk = sparse(rated, W, a, b, k)
    return v0.index_put((users, items), vk), ph0, phk


def textbook_update(
    W: Tensor, a: Tensor, b: Tensor, v0: Tensor, vk: Tensor, ph0: Tensor, phk: Tensor
) -> None:
    W += (torch.mm(v0.t(), ph0) - torch.mm(vk.t(), phk)).t()
    b += torch.sum(v0 - vk, 0)
    a += torch.sum(ph0 - phk, 0)


def textbook_training(
    ratings: Tensor, epochs: int = 10, hidden: int = 100, batch: int = 100
) -> Tensor:
    """The textbook script, with the last short batch trained as ours is."""
    shapes = (hidden, ratings.shape[1]), (1, hidden), (1, ratings.shape[1])
    W, a, b = (torch.randn(shape, device=ratings.device) for shape in shapes)
    for _ in range(epochs):
        loss = 0
        for v0 in ratings.split(batch):
            vk, ph0, phk = textbook(v0, W, a, b, 10)
            textbook_update(W, a, b, v0, vk, ph0, phk)
            loss += torch.mean(torch.abs(v0[v0 >= 0] - vk[v0 >= 0]))
    return loss
