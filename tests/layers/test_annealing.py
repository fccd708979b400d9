"""`sample`, `impute` and `estimate_log_partition`, against the exact laws of small models."""

import pytest
import torch
from support import rbms

from shallow_ext import Ratings

kinds = pytest.mark.parametrize("kind", rbms.KINDS)


@kinds
@pytest.mark.parametrize("conditional", [False, True])
def test_samples_have_the_exact_law(device, kind, conditional):
    rbm = rbms.model(kind, 2, 3, 2, conditional=conditional, device=device)
    rbms.assert_law(rbm, rbm.sample(10_000, 100), *rbms.law(rbm)[:2])


@kinds
def test_modes_that_no_chain_crosses_keep_their_proportions(device, kind):
    rbm = rbms.two_modes(kind, device=device)
    low = torch.full((500, 12), -6.0 if kind == "gaussian" else 0.0, device=device)
    assert rbm(rbm.gibbs(low, 200).vk).max() < 0.5
    assert rbm(rbm.sample(4000)).mean().item() == pytest.approx(0.8, abs=0.03)


def test_single_samples_too(device):
    rbm = rbms.two_modes("binary", device=device)
    high = torch.cat([rbm.sample(1, 50) for _ in range(150)]).mean().item()
    assert high == pytest.approx(0.8, abs=0.1)


@kinds
@pytest.mark.parametrize("strength", [1, 4])
def test_the_estimates_error_is_honest(device, kind, strength):
    rbm = rbms.model(kind, 20, 8, strength, device=device)
    found = torch.tensor([rbm.estimate_log_partition(40, 100) for _ in range(60)])
    scores = (found[:, 0] - rbm.log_partition().item()) / found[:, 1]
    assert 0.7 < scores.square().mean().sqrt() < 1.4
    assert scores.mean().abs() < 0.6


@kinds
def test_the_estimate_counts_both_modes(device, kind):
    rbm = rbms.two_modes(kind, device=device)
    value, error = estimate = rbm.estimate_log_partition(1000)
    assert abs(value - rbm.log_partition()) < 4 * error < 0.4
    v = rbm.sample(3, 10)
    assert torch.equal(rbm.log_likelihood(v, estimate), -rbm.free_energy(v) - value)


@kinds
@pytest.mark.parametrize("form", ["marks", "mask", "Ratings"])
def test_imputed_entries_are_the_conditional_means(device, kind, form):
    rbm = rbms.model(kind, 2, 3, 2, conditional=True, device=device)
    mark = rbm.units().mark
    v = torch.tensor([[1, mark], [mark, 0], [mark, mark], [0, 1]], device=device)
    gaps = rbm.units().missing(v)
    given = {
        "marks": (v,),
        "mask": (v.masked_fill(gaps, 99), gaps),
        "Ratings": (Ratings.from_dense(v, kind),),
    }
    found = rbm.impute(*given[form]).cpu()
    states, chances, _ = rbms.law(rbm)
    values = torch.nn.functional.one_hot(states.long()) if kind == "categorical" else states
    for row, gap, got in zip(v.cpu(), gaps.cpu(), found, strict=True):
        weights = chances * ((states == row) | gap).all(1)
        want = torch.tensordot(weights / weights.sum(), values.double(), 1).float()
        torch.testing.assert_close(got, want, atol=0.04, rtol=0)
        assert torch.equal(got[~gap], want[~gap])


def test_imputing_weighs_modes_that_the_known_entries_leave_open(device):
    rbm, v = rbms.two_modes("binary", device=device), torch.full((12,), -1.0, device=device)
    v[:2] = torch.tensor([0, 1])
    torch.testing.assert_close(rbm.impute(v)[2:], torch.full_like(v[2:], 0.8), atol=0.06, rtol=0)


@kinds
def test_a_generator_repeats_them_in_any_mode(device, kind):
    rbm, found = rbms.model(kind, 5, 3, device=device), []
    v = rbms.batch(rbm, 4, 0.5)
    for mode in (
        torch.enable_grad(),
        torch.inference_mode(),
        torch.autocast(device, torch.bfloat16),
    ):
        own = {"steps": 10, "generator": torch.Generator(device).manual_seed(1)}
        with mode:
            found.append(
                [rbm.sample(3, **own), rbm.impute(v, **own), *rbm.estimate_log_partition(**own)]
            )
    torch.testing.assert_close(found[1:], found[:2], atol=0, rtol=0)


@kinds
def test_no_rows(device, kind):
    rbm = rbms.model(kind, 5, 3, device=device)
    assert rbm.sample(0).shape == (0, 5)
    assert rbm.impute(rbms.batch(rbm, 0)).shape == (0, *rbm.W.shape[1:])


@pytest.mark.parametrize(
    ("job", "error", "message"),
    [
        (lambda rbm: rbm.sample(-1), ValueError, "n is -1"),
        (lambda rbm: rbm.sample(2.5), TypeError, "n is 2.5"),
        (lambda rbm: rbm.sample(2, 0), ValueError, "steps is 0"),
        (lambda rbm: rbm.estimate_log_partition(chains=1), ValueError, "chains is 1"),
        (lambda rbm: rbm.impute(torch.ones(3), torch.ones(3)), TypeError, "must be a mask"),
        (lambda rbm: rbm.impute(torch.ones(4)), ValueError, "3 visible units"),
        (lambda rbm: rbm.impute(torch.tensor([5.0, 1, -1])), ValueError, "holds 5"),
    ],
)
def test_bad_arguments(job, error, message):
    with pytest.raises(error, match=message):
        job(rbms.model("binary", 3, 2))


def test_log_z_of_gaussian_units_far_from_the_origin(device):
    rbm = rbms.model("gaussian", 13, 8, device=device)
    rbm.b += 1e4
    rbm.a -= 1e4 * (rbm.W * (-2 * rbm.log_sigma).exp()).sum(1)
    exact, (value, error) = rbm.log_partition(), rbm.estimate_log_partition(500)
    want = rbm.double().log_partition()
    assert abs(exact - want) < 0.05
    assert abs(value - want) < 4 * error + 0.05


def test_marks_count_beside_a_mask_also_where_nothing_can_be_missing():
    rbm, v = rbms.model("binary", 4, 2, missing_as=None), torch.tensor([[1.0, -1, 0, 1]])
    for given in (v, Ratings.from_dense(v)):
        found = rbm.impute(given, torch.arange(4) == 3, steps=10)
        assert ((found > 0) & (found < 1)).tolist() == [[False, True, False, True]]
