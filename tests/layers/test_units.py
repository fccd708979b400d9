"""The RBM's energies, likelihoods and update, for Gaussian and categorical units."""

import pytest
import torch
from support import rbms

from shallow_ext import RBM, Ratings

new_kinds = pytest.mark.parametrize("kind", rbms.KINDS[1:])
DOUBLE = {"dtype": torch.float64}


def close(got, want):
    torch.testing.assert_close(got.cpu(), want.cpu(), atol=1e-8, rtol=1e-8)


@new_kinds
@pytest.mark.parametrize("hidden", [2, 5])
@pytest.mark.parametrize("conditional", [False, True])
def test_energies_and_likelihoods_are_exact(device, kind, hidden, conditional):
    rbm = rbms.model(kind, 2, hidden, conditional=conditional, device=device, **DOUBLE)
    v, log_z = rbms.batch(rbm, 9), rbms.law(rbm)[2]
    logs = (-rbms.energies(rbm, v)).logsumexp(1)
    close(-rbm.free_energy(v), logs)
    close(rbm(v), (-rbms.energies(rbm, v)).softmax(1) @ rbms.every(hidden))
    close(rbm.log_partition(), log_z)
    close(rbm.log_likelihood(v), logs - log_z)
    close(rbm.log_likelihood(v, log_z.item()), logs - log_z)


@new_kinds
@pytest.mark.parametrize("hidden", [2, 7])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_missing_entry_is_left_out(device, kind, hidden, compressed):
    whole, part = (rbms.model(kind, nv, hidden, device=device, **DOUBLE) for nv in (3, 2))
    part.load_state_dict({n: t if n == "a" else t[:, 1:] for n, t in whole.state_dict().items()})
    v = rbms.batch(whole, 6)
    v[:, 0] = whole.units().mark
    given = Ratings.from_dense(v, kind) if compressed else v
    for method in ("forward", "free_energy", "log_likelihood"):
        close(getattr(whole, method)(given), getattr(part, method)(v[:, 1:]))
    users, items = torch.tensor([0, 5]), torch.tensor([1, 2])
    close(whole.predict(given, users, items), whole.sample_v(whole(v))[0][users, items])


@new_kinds
@pytest.mark.parametrize("compressed", [False, True])
def test_the_update_is_minus_the_gradient_of_the_gap(device, kind, compressed):
    rbm = rbms.model(kind, 7, 4, conditional=True, device=device, **DOUBLE).requires_grad_()
    dense = rbms.batch(rbm, 9, 0.7).detach()
    v0 = Ratings.from_dense(dense, kind) if compressed else dense
    vk, ph0, phk = rbm.gibbs(v0, 2)
    gap = (rbm.free_energy(dense) - rbm.free_energy(vk.to_dense(kind) if compressed else vk)).sum()
    want = [
        w - g for w, g in zip(rbm.weights(), torch.autograd.grad(gap, rbm.weights()), strict=True)
    ]
    with torch.inference_mode():
        rbm.train(v0, vk, ph0.clone(), phk)
    torch.testing.assert_close(rbm.weights(), want)


@pytest.mark.parametrize("compressed", [False, True])
def test_the_pseudo_likelihood_of_categories(device, compressed):
    rbm = rbms.model("categorical", 3, 4, device=device, **DOUBLE)
    v, want = rbms.batch(rbm, 8, 0.8), 0
    for item in range(3):
        choices = [v.index_fill(1, torch.tensor(item, device=device), state) for state in range(3)]
        logs = torch.stack([-rbm.free_energy(choice) for choice in choices]).logsumexp(0)
        want += (-rbm.free_energy(v) - logs) * (v[:, item] >= 0)
    close(
        rbm.pseudo_log_likelihood(Ratings.from_dense(v, "categorical") if compressed else v), want
    )


def test_ratings_keep_each_kinds_values():
    v = torch.tensor([[-2.5, torch.nan, 0], [1e-3, 7, torch.nan]], **DOUBLE)
    ratings = Ratings.from_dense(v, visible="gaussian")
    triples = Ratings.from_triples(
        ratings.users(), ratings.items, ratings.values, (2, 3), "gaussian"
    )
    torch.testing.assert_close(
        triples.to_dense(visible="gaussian"), v, equal_nan=True, atol=0, rtol=0
    )
    stars = torch.tensor([[4, -1, 0]])
    assert (
        Ratings.from_dense(stars, visible="categorical").to_dense("categorical").tolist()
        == stars.tolist()
    )


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: RBM(3, 2, visible="poisson"), "visible is 'poisson'"),
        (lambda: RBM(3, 2, visible="gaussian", missing_as=-1.0), "missing_as is for binary"),
        (lambda: RBM(3, 2, visible="categorical"), "states must be given"),
        (lambda: RBM(3, 2, states=4), "states must be given"),
        (lambda: RBM(3, 2, visible="categorical", states=1), "states is 1"),
        (lambda: Ratings.from_dense([[0.5]], "categorical"), "holds 0.5"),
        (lambda: Ratings.from_triples([0], [0], [-1], (1, 1), "categorical"), "mark of a missing"),
        (lambda: Ratings.from_triples([0], [0], [torch.inf], (1, 1), "gaussian"), "holds inf"),
        (lambda: rbms.model("categorical", 1, 2).free_energy(torch.tensor([[3]])), "holds 3"),
        (lambda: rbms.model("gaussian", 1, 2).pseudo_log_likelihood(torch.ones(1)), "closed form"),
        (lambda: rbms.model("gaussian", 2, 25).log_partition(), "estimate_log_partition"),
        (lambda: RBM(2, 2).log_likelihood(torch.tensor([[1.0, -1]]), 3.0), "missing entries"),
    ],
)
def test_bad_arguments(job, message):
    with pytest.raises(ValueError, match=message):
        job()
