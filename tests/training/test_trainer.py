import copy
import signal
import subprocess
import sys

import pytest
import torch
from support import make

from shallow_ext import RBM, Ratings
from shallow_ext.optim.contrastive import ContrastiveOptimizer
from shallow_ext.training import Recipe, train_rbm

VARIANTS = {
    "plain": ({}, {}),
    "conditional, persistent": ({"conditional": True}, {"persistent": True, "k": 2}),
    "marker, annealed": ({"missing_as": -1.0}, {"anneal": True}),
    "implicit": ({}, {"implicit": True}),
}
variants = pytest.mark.parametrize(("model", "settings"), VARIANTS.values(), ids=VARIANTS)


def two_tastes(users, items, share, noise=0.05):
    liked = (torch.arange(users)[:, None] + torch.arange(items)) % 2 == 0
    liked ^= torch.rand(users, items) < noise
    return liked.float().masked_fill(torch.rand(users, items) >= share, -1)


def same_weights(a, b):
    return all(map(torch.equal, a.weights(), b.weights()))


@pytest.mark.parametrize("share", [0.9, 1])
@pytest.mark.parametrize(("model", "settings"), list(VARIANTS.values())[:3], ids=list(VARIANTS)[:3])
def test_training_raises_the_exact_likelihood(device, model, settings, share):
    v, rbm = (
        two_tastes(200, 12, share, noise=0.15).to(device),
        RBM(12, 5, device=device, **{"missing_as": 0} | model),
    )
    before = rbm.log_likelihood(v).mean()
    history = train_rbm(rbm, v, epochs=30, batch_size=20, rate=0.02, **settings | {"k": 20})
    assert [epoch.epoch for epoch in history] == list(range(1, 31))
    assert rbm.log_likelihood(v).mean() > before + 0.5


def test_implicit_training_raises_the_likelihood_of_the_filled_table(device):
    v, rbm = two_tastes(200, 12, 1).to(device), RBM(12, 5, missing_as=0, device=device)
    before = rbm.log_likelihood(v).mean()
    train_rbm(rbm, v.masked_fill(v == 0, -1), batch_size=20, rate=0.02, implicit=True, k=2)
    assert rbm.log_likelihood(v).mean() > 0.6 * before


@pytest.mark.parametrize("batch_size", [1, 5, 100])
def test_all_seven_users_are_trained(device, batch_size):
    rbm = RBM(7, 3, missing_as=0, device=device)
    rbm.b.data.fill_(-50)  # so every draw is 0, and each user adds 1 to their own item's bias
    v = 2 * torch.eye(7) - 1
    v[0, 1] = 0
    train_rbm(rbm, v, Recipe.textbook(), epochs=1, batch_size=batch_size)
    assert rbm.b.tolist() == [[-49] * 7]


def test_the_textbook_recipe_is_the_textbook_update():
    v = make.ratings(30, 20, 0.4, dtype=torch.float64)
    trained = RBM(20, 4, dtype=torch.float64)
    trained.b.data.normal_().sign_().mul_(1000)  # makes the draws certain, whatever the noise
    by_hand = copy.deepcopy(trained)
    history = train_rbm(trained, v, Recipe.textbook(), epochs=1, batch_size=8)
    losses = []
    for v0 in v.split(8):
        vk, ph0, phk = by_hand.gibbs(v0, 10)
        by_hand.train(v0, vk, ph0, phk)
        losses.append((v0 - vk)[v0 >= 0].abs().mean())
    torch.testing.assert_close(trained.state_dict(), by_hand.state_dict())
    assert history[0].loss == pytest.approx(torch.stack(losses).mean().item())


def test_batches_with_nothing_rated(device):
    v = torch.full((9, 4), -1.0)
    v[8, 1:3] = torch.tensor([1, 0])
    rbm = RBM(4, 3, device=device)
    assert all(0 <= epoch.loss <= 1 for epoch in train_rbm(rbm, v, batch_size=2, epochs=3))
    assert rbm.W.isfinite().all()


@variants
def test_runs_repeat_on_any_number_of_threads(device, threads, model, settings):
    ratings = Ratings.from_dense(make.ratings(300, 400, 0.2))
    rbms = [RBM(400, 40, device=device, **{"missing_as": 0} | model)]
    rbms.append(copy.deepcopy(rbms[0]))
    for count, rbm in enumerate(rbms):
        threads(1 + 2 * count)
        train_rbm(rbm, ratings, epochs=2, seed=4, **settings)
    assert same_weights(*rbms)


def test_early_stopping_keeps_the_best_weights(device):
    everything = Ratings.from_dense(two_tastes(60, 200, 0.2, noise=0.3)).to(device)
    held = torch.rand(everything.nnz, device=device) < 0.2
    train, validation = everything.where(~held), everything.where(held)
    rbm = RBM(200, 100, missing_as=0, device=device)
    history = train_rbm(rbm, train, validation=validation, epochs=500, patience=3, rate=0.1)
    losses = [epoch.validation_loss for epoch in history]
    assert len(losses) == losses.index(min(losses)) + 4 < 500
    liked = rbm.predict(train, validation.users(), validation.items)
    assert torch.nn.functional.binary_cross_entropy(liked, validation.values) == min(losses)


@pytest.mark.parametrize("fault", ["rate", "NaN"])
def test_divergence_stops_with_an_error(device, fault):
    rbm = RBM(20, 4, missing_as=0, device=device)
    if fault == "NaN":
        rbm.W.data[0, 0] = torch.nan
    with pytest.raises(FloatingPointError, match="diverged in epoch"):
        train_rbm(rbm, make.ratings(50, 20, 0.5), rate=1e5 if fault == "rate" else 0.05)


def test_a_second_call_goes_on_from_the_trained_biases():
    v, rbm = two_tastes(50, 30, 0.5), RBM(30, 4, missing_as=0)
    train_rbm(rbm, v, epochs=1, rate=0)
    from_data = rbm.b.clone()
    assert from_data.any()
    rbm.b.data += 1
    train_rbm(rbm, v, epochs=1, rate=0)
    assert torch.equal(rbm.b, from_data + 1)
    train_rbm(rbm, v, epochs=1, rate=0, biases_from_data=True)
    assert torch.equal(rbm.b, from_data)


def test_callbacks_see_the_weights_and_may_change_them(device):
    rbm, seen = RBM(30, 4, missing_as=0, device=device), []

    def look(epoch):
        seen.append(rbm.W.clone())
        rbm.W.fill_(7 * epoch.epoch)

    start = rbm.W.clone()
    train_rbm(rbm, make.ratings(50, 30, 0.3), epochs=2, rate=1e-3, on_epoch=look)
    assert 0 < (seen[0] - start).abs().max() < 0.1
    assert 0 < (seen[1] - 7).abs().max() < 0.1


def test_ctrl_c_within_an_epoch_leaves_the_last_whole_one(monkeypatch):
    v, rbm, steps = make.ratings(50, 30, 0.3), RBM(30, 4, missing_as=0), iter(range(7))
    want, step = copy.deepcopy(rbm), ContrastiveOptimizer.step
    train_rbm(want, v, epochs=1, batch_size=10, seed=0)

    def step_or_stop(*arguments):
        step(*arguments)
        if next(steps, None) is None:
            raise KeyboardInterrupt

    monkeypatch.setattr(ContrastiveOptimizer, "step", step_or_stop)
    with pytest.raises(KeyboardInterrupt):
        train_rbm(rbm, v, batch_size=10, seed=0)
    assert same_weights(rbm, want)


@variants
def test_an_interrupted_run_resumes_exactly(device, tmp_path, model, settings):
    def interrupt(epoch):
        if epoch.epoch == 2:
            raise KeyboardInterrupt

    v, path = make.ratings(50, 300, 0.05), tmp_path / "run"
    options = {"epochs": 5, "batch_size": 7, **settings}
    if "implicit" not in settings:
        options["validation"] = make.ratings(50, 300, 0.05)
    whole, resumed = (RBM(300, 9, device=device, **{"missing_as": 0} | model) for _ in "ab")
    with pytest.raises(KeyboardInterrupt):
        train_rbm(copy.deepcopy(whole), v, seed=1, checkpoint=path, on_epoch=interrupt, **options)
    histories = (
        train_rbm(whole, v, seed=1, **options),
        train_rbm(resumed, v, checkpoint=path, **options),
    )
    assert same_weights(whole, resumed)
    assert [e[:3] for e in histories[0]] == [e[:3] for e in histories[1]]


def test_a_run_killed_while_it_writes(tmp_path):
    v, path, whole = make.ratings(50, 30, 0.3), tmp_path / "run", RBM(30, 4)
    torch.save((v, whole), tmp_path / "start")
    script = f"""
import os, torch
from shallow_ext.training import train_rbm
v, rbm = torch.load({str(tmp_path / "start")!r}, weights_only=False)
def arm(epoch):
    os.fsync = lambda file: (os.ftruncate(file, 100), os.kill(os.getpid(), 9))
train_rbm(rbm, v, epochs=4, seed=1, checkpoint={str(path)!r}, on_epoch=arm)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert len(list(tmp_path.glob(".*.partial"))) == 1
    resumed, epochs = RBM(30, 4), []
    train_rbm(resumed, v, epochs=4, seed=1, checkpoint=path, on_epoch=epochs.append)
    train_rbm(whole, v, epochs=4, seed=1)
    assert len(epochs) == 3
    assert sorted(file.name for file in tmp_path.iterdir()) == ["run", "start"]
    assert same_weights(whole, resumed)


def test_a_checkpoint_of_another_run_is_refused_and_kept(tmp_path):
    v, path = make.ratings(20, 10, 0.5), tmp_path / "run"
    train_rbm(RBM(10, 3), v, epochs=1, seed=1, checkpoint=path)
    before = path.read_bytes()
    for rbm, data, options, message in [
        (RBM(10, 3), v, {"rate": 0.5}, "other rate"),
        (RBM(10, 3), v, {"seed": 2}, "other seed"),
        (RBM(10, 4), v, {}, "other RBM"),
        (RBM(10, 3), v.flip(0), {}, "other data"),
    ]:
        with pytest.raises(ValueError, match=message):
            train_rbm(rbm, data, checkpoint=path, **options)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (torch.full((2, 4), 3.0), {}, "binarise"),
        (torch.full((2, 4), -1.0), {}, "nothing rated"),
        (2 * torch.eye(4) - 1, {}, "recode spins of ±1 to 0 and 1, or pass implicit=True"),
        (torch.ones(2, 5), {}, "must hold 4 items"),
        (torch.ones(2, 4), {"validation": torch.ones(3, 4)}, r"validation has shape \(3, 4\)"),
        (torch.ones(2, 4), {"momentum": 1}, "momentum is 1"),
        (torch.ones(2, 4), {"epochs": 0}, "epochs is 0"),
        (torch.ones(2, 4), {"implicit": True}, "implicit needs missing_as=0"),
    ],
)
def test_bad_arguments(device, data, options, message):
    with pytest.raises(ValueError, match=message):
        train_rbm(RBM(4, 2, device=device), data, **options)
