"""Training Gaussian and categorical units, and the recipes that the trainer chooses."""

import copy

import pytest
import torch
from support import rbms
from torch.nn.utils import prune

from shallow_ext import RBM, Ratings, Recipe, train_rbm
from shallow_ext.files import storage

new_kinds = pytest.mark.parametrize("kind", rbms.KINDS[1:])


def fresh(kind, nv=8, nh=6, **options):
    return RBM(nv, nh, visible=kind, states=3 if kind == "categorical" else None, **options)


def two_groups(kind, rows=600, share=1.0):
    groups = torch.rand(rows, 1).round().expand(-1, 8)
    if kind == "gaussian":
        v = 4 * groups - 2 + 0.5 * torch.randn(rows, 8)
    else:
        v = groups.where(torch.rand(rows, 8) < 0.9, 2 if kind == "categorical" else 1 - groups)
    return v.masked_fill(torch.rand(rows, 8) >= share, torch.nan if kind == "gaussian" else -1)


@pytest.mark.parametrize(
    ("kind", "best", "slack"),
    [("binary", -3.3, 0.5), ("gaussian", -6.5, 3), ("categorical", -3.3, 0.5)],
)
def test_the_defaults_come_near_the_true_likelihood(device, kind, best, slack):
    """No chain crosses between the Gaussian groups, so their proportions are off. Independent
    units would be 10 short there.
    """
    rbm = fresh(kind, device=device)
    train_rbm(rbm, two_groups(kind))
    assert best - slack < rbm.log_likelihood(two_groups(kind, 2000).to(device)).mean() < best + 0.2


@new_kinds
@pytest.mark.parametrize("pruned", [False, True])
def test_ratings_with_gaps_and_validation(device, kind, pruned):
    ratings = Ratings.from_dense(two_groups(kind, share=0.7), kind).to(device)
    held, rbm = (
        torch.rand(ratings.nnz, device=device) < 0.1,
        fresh(kind, device=device, conditional=True),
    )
    if pruned:
        prune.random_unstructured(rbm, "W", 0.2)
    history = train_rbm(
        rbm, ratings.where(~held), validation=ratings.where(held), epochs=8, weight_decay=1e-4
    )
    # Independent units would have 2.14, and 0.95.
    assert (
        min(epoch.validation_loss for epoch in history)
        < {"gaussian": 1.3, "categorical": 0.6}[kind]
    )
    assert (rbm.W == 0).any() == pruned


def test_a_columns_units_and_origin_do_not_matter(device):
    v, rbm = two_groups("gaussian").double(), fresh("gaussian", device=device, dtype=torch.float64)
    other, scales = copy.deepcopy(rbm), torch.logspace(-4, 7, 8).double()
    train_rbm(rbm, v, epochs=3, seed=0)
    train_rbm(other, moved := (v + 100) * scales, epochs=3, seed=0)
    got = other.log_likelihood(moved.to(device)) + scales.log().sum()
    torch.testing.assert_close(got, rbm.log_likelihood(v.to(device)), atol=0.05, rtol=0)


def test_widths_are_learned_keep_a_floor_and_can_be_frozen(device):
    v, rbm = two_groups("gaussian"), fresh("gaussian", device=device)
    v[:, 0] = 3
    frozen = copy.deepcopy(rbm)
    frozen.log_sigma.requires_grad_(False)
    for model in (rbm, frozen):
        train_rbm(model, v, epochs=15)
    sigmas = rbm.log_sigma.exp()[0]
    assert sigmas[0].item() == pytest.approx(0.2, rel=0.1)
    assert ((sigmas[1:] - 0.5).abs() < 0.12).all()
    assert frozen.log_sigma.abs().max() < 1e-6


@new_kinds
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_an_interrupted_run_resumes_exactly(device, tmp_path, kind, dtype):
    def interrupt(epoch):
        raise KeyboardInterrupt

    v, path = two_groups(kind, 50, 0.9), tmp_path / "run"
    whole, resumed = (fresh(kind, device=device, dtype=dtype) for _ in "ab")
    options = {"epochs": 3, "seed": 1, "persistent": True}
    with pytest.raises(KeyboardInterrupt):
        train_rbm(copy.deepcopy(whole), v, checkpoint=path, on_epoch=interrupt, **options)
    train_rbm(whole, v, **options)
    train_rbm(resumed, v, checkpoint=path, **options)
    assert all(map(torch.equal, whole.weights(), resumed.weights()))


@new_kinds
def test_a_model_made_in_inference_mode(kind):
    v, found = two_groups(kind, 50), []
    for mode in (torch.enable_grad(), torch.inference_mode()):
        torch.manual_seed(0)
        with mode:
            train_rbm(rbm := fresh(kind), v, epochs=2)
        found.append(rbm.state_dict())
    torch.testing.assert_close(*found, atol=0, rtol=0)


def settings_in(path):
    return storage.load(path, "checkpoint").settings


def test_the_recipe_follows_the_data_unless_it_is_given(tmp_path):
    v = two_groups("binary", 40)
    for name, data, options, want in [
        ("complete", v, {}, (10, True)),
        ("gaps", two_groups("binary", 40, 0.8), {}, (1, False)),
        ("setting", v, {"k": 3}, (3, True)),
        ("recipe", v, {"recipe": Recipe()}, (1, False)),
    ]:
        train_rbm(RBM(8, 3), data, epochs=1, checkpoint=tmp_path / name, **options)
        assert tuple(map(settings_in(tmp_path / name).get, ("k", "persistent"))) == want


def test_a_checkpoint_resumes_with_the_settings_that_it_holds(tmp_path):
    v, path, rbm = two_groups("binary", 40), tmp_path / "run", RBM(8, 3)
    whole = copy.deepcopy(rbm)
    train_rbm(whole, v, Recipe(4), seed=0)
    train_rbm(rbm, v, Recipe(2), seed=0, checkpoint=path)
    train_rbm(rbm, v, epochs=4, checkpoint=path)
    assert all(map(torch.equal, whole.weights(), rbm.weights()))


def test_a_run_with_the_default_annealing_can_be_lengthened(tmp_path):
    v, path = two_groups("binary", 40), tmp_path / "run"
    train_rbm(RBM(8, 3), v, epochs=2, checkpoint=path)
    assert len(train_rbm(RBM(8, 3), v, epochs=3, checkpoint=path)) == 3
    with pytest.raises(ValueError, match="other epochs"):
        train_rbm(RBM(8, 3), v, epochs=4, anneal=True, checkpoint=path)


@pytest.mark.parametrize(
    ("kind", "data", "message"),
    [
        ("categorical", torch.full((2, 8), 3), "holds 3"),
        ("gaussian", torch.full((2, 8), torch.inf), "holds inf"),
        ("gaussian", torch.full((2, 8), torch.nan), "nothing rated"),
    ],
)
def test_values_that_do_not_fit(device, kind, data, message):
    with pytest.raises(ValueError, match=message):
        train_rbm(fresh(kind, device=device), data)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_pruned_widths_start_from_the_data_and_frozen_ones_stay(dtype):
    v = 100 * two_groups("gaussian", 50)
    pruned, frozen = (fresh("gaussian", dtype=dtype) for _ in "ab")
    train_rbm(prune.identity(pruned, "log_sigma"), v, epochs=1)
    assert (pruned.log_sigma.exp() > 50).all()
    prune.identity(frozen, "W").log_sigma.requires_grad_(False)
    train_rbm(frozen, v := (v / 100).to(dtype), epochs=1)
    frozen.train(v, *frozen.gibbs(v))
    assert not frozen.log_sigma.any()


def test_one_gap_or_a_rare_flag_spoils_no_other_column():
    v, rbm = 1000 * two_groups("gaussian") + 1e5, fresh("gaussian")
    v[0, 0], v[:, 1] = torch.nan, torch.arange(600) < 6
    train_rbm(rbm, v, epochs=10)
    assert rbm.log_sigma[0, 1].exp() < 3
    assert (rbm.log_sigma[0, 2:].exp() < 1000).all()  # the columns' own spread is 2,060


def test_a_checkpoint_holds_the_number_of_epochs(tmp_path):
    def interrupt(epoch):
        raise KeyboardInterrupt

    v, path = two_groups("binary", 40, 0.8), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        train_rbm(RBM(8, 3), v, epochs=3, checkpoint=path, on_epoch=interrupt)
    assert len(train_rbm(RBM(8, 3), v, checkpoint=path)) == 3
