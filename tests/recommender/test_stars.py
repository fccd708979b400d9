import numpy as np
import pandas as pd
import pytest
import torch

from shallow_ext import Ratings, Recommender
from shallow_ext.recommender.lateral import lateral_weights
from shallow_ext.recommender.levels import MOST_LEVELS, Levels
from shallow_ext.recommender.ranking_rbm import RankingRBM
from shallow_ext.recommender.star_rbm import StarRBM


def masked_rows(levels, seed):
    torch.manual_seed(seed)
    values, part = torch.randint(levels, (7, 11)), torch.randint(3, (7, 11))
    part[0], part[1], part[2] = 0, 1, 2  # an empty row, one all shown, and one all masked
    tables = [Ratings.from_dense(values.where(part == p, -1), "categorical") for p in (1, 2)]
    return values, part == 1, part == 2, tables


def check_gradients(rbm, tables, device, loss_of):
    leaves = [w.normal_(std=0.5).double().requires_grad_() for w, _ in rbm.decays()]
    want = torch.autograd.grad(loss_of(*leaves), leaves)
    grads = [torch.zeros_like(w) for w, _ in rbm.to(device).decays()]
    rbm.add_gradients(*(table.to(device) for table in tables), *grads)
    torch.testing.assert_close([g.cpu().double() for g in grads], list(want), atol=1e-4, rtol=0)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_the_star_rbms_gradient_is_that_of_its_full_weights(seed, fused, device, monkeypatch):
    if not fused:  # as on a GPU that has no kernels
        for module in ("recommender.masked", "optim.contrastive"):
            monkeypatch.setattr(f"shallow_ext.{module}.use_kernels", lambda _: False)
        monkeypatch.setattr("shallow_ext.layers.likelihood._has_kernel", lambda *_: False)
    values, shown, masked, tables = masked_rows(4, seed)
    rbm = StarRBM(11, 5, 4)
    scores, one_hot = rbm.scores.normal_().double(), torch.eye(4).double()[values]

    def loss(W, U, G, a, b, shared_b):
        full = scores[:, None] * W[:, None] + G + U[:, None]
        sums = torch.einsum("ris,ish->rh", one_hot * shown[..., None], full)
        hidden = (a + sums / (shown.sum(1, keepdim=True) + 3).sqrt()).tanh()
        logits = torch.einsum("rh,ish->ris", hidden, full) + b + shared_b
        return -(logits.log_softmax(2) * one_hot)[masked].sum()

    check_gradients(rbm, [t.to(torch.uint8) for t in tables], device, loss)


@pytest.mark.parametrize("seed", range(3))
def test_the_ranking_rbms_gradient(seed, device):
    _, shown, masked, tables = masked_rows(1, seed)
    tables = [table.with_values(table.values + 1) for table in tables]

    def loss(W, a, b):
        scale = 0.75 * (shown.sum(1, keepdim=True) + 3) ** -0.65
        logits = (a + scale * (shown.double() @ W)).tanh() @ W.t() + b
        counts = masked.sum(1, keepdim=True)
        weights = counts.clamp_min(1) ** -0.25
        odds = logits.masked_fill(shown, -1e4).log_softmax(1) + counts.log1p()
        losses = torch.nn.functional.softplus(torch.where(masked, -odds, odds))
        return (losses * weights).sum() * counts.sum() / (weights * counts).sum()

    check_gradients(RankingRBM(tables[0], 5), tables, device, loss)


def test_each_items_lateral_weights_are_its_ridge_regression_on_the_others():
    likes, items = (torch.rand(900, 9) < 0.3).float(), torch.tensor([7, 2, 0, 5])
    likes[:, 2] = likes[:, 7].maximum(likes[:, 2])
    weights = lateral_weights(Ratings.from_dense(2 * likes - 1), items)
    for place, item in enumerate(items):
        others = likes[:, items] * (items != item)
        want = torch.linalg.solve(others.T @ others + 150 * torch.eye(4), others.T @ likes[:, item])
        torch.testing.assert_close(weights[:, place], 4 * want)


@pytest.mark.parametrize("linked", [1, 20, 1000])
def test_predict_gives_the_scores_of_recommend_within_and_past_the_links(data, linked, monkeypatch):
    monkeypatch.setattr("shallow_ext.recommender.ranking_rbm.MOST_LINKED", linked)
    model = Recommender(ranking_epochs=2).fit(data[0][["user", "item"]])
    top = model.recommend_all(40)
    assert model.predict(top) == pytest.approx(top["score"].to_numpy(), abs=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_levels_keep_the_mean_and_never_straddle_the_threshold(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=random.integers(1, 3000)).round(seed % 4) ** (1 + seed % 3)
    threshold, values = float(random.choice(values)), torch.tensor(values, dtype=torch.float32)
    levels = Levels.of(values, threshold)
    numbers = levels(Ratings.from_dense(values[None], "gaussian")).values.long()
    assert len(numbers.unique()) == len(levels.stars) <= MOST_LEVELS
    assert torch.equal(levels.stars.float()[numbers] >= threshold, values >= threshold)
    torch.testing.assert_close(levels.stars[numbers].mean(), values.double().mean())


@pytest.mark.parametrize(("step", "shift"), [(0.5, 0), (2, 0), (1e6, -3e6)])
def test_ratings_are_on_the_datas_scale(model, data, step, shift):
    train, test = (frame.assign(rating=frame["rating"] * step + shift) for frame in data)
    scaled = Recommender(threshold=3 * step + shift, unrated=None, ranking_epochs=1).fit(train)
    ratings = (scaled.predict_rating(test) - shift) / step
    np.testing.assert_allclose(ratings, model.predict_rating(test), atol=2e-3, equal_nan=False)


def test_a_fine_scale_is_binned(data):
    random = np.random.default_rng(0)
    train, test = (f.assign(rating=20 * f["rating"] - 20 * random.random(len(f))) for f in data)
    rmse = Recommender(threshold=50, ranking_epochs=1).fit(train).evaluate(test)["rmse"]
    assert rmse["rbm"] < 0.9 * rmse["item mean"]


def test_liked_and_the_rating_come_from_one_distribution(data):
    train, test = (frame.assign(rating=(frame["rating"] >= 3).astype(int)) for frame in data)
    model = Recommender(implicit=False, epochs=3, ranking_epochs=1).fit(train)
    assert model.predict_rating(test) == pytest.approx(model.predict(test), abs=2e-6)
    assert model.history_["model"].tolist() == 3 * ["preference"] + ["ranking"]


def test_rmse_and_calibration(model, data):
    test, ratings = data[1], model.predict_rating(data[1])
    rmse = np.sqrt(np.square(ratings - test["rating"].to_numpy()).mean())
    assert model.evaluate(test)["rmse"]["rbm"] == pytest.approx(rmse)
    fifths = test.assign(guess=ratings).groupby(pd.qcut(ratings, 5), observed=True)
    assert fifths["guess"].mean().tolist() == pytest.approx(fifths["rating"].mean(), abs=0.15)
    assert model.predict_rating(test[:0]).shape == (0,)


def test_implicit_feedback_has_no_ratings(data):
    model = Recommender(ranking_epochs=1).fit(data[0][["user", "item"]])
    with pytest.raises(ValueError, match="implicit feedback"):
        model.predict_rating(data[1])


@pytest.mark.parametrize("seed", range(25))
def test_tiny_tables(seed):
    random = np.random.default_rng(seed)
    rows = random.integers(1, [2 + seed % 4, 2 + seed % 5, 6], (1 + seed // 2, 3))
    frame = pd.DataFrame(rows, columns=["user", "item", "rating"])
    frame.loc[0, "rating"] = 5
    frame = frame.drop_duplicates(["user", "item"])
    model = Recommender(hidden=3, epochs=3, ranking_epochs=2, seed=seed).fit(frame)
    pairs = pd.concat([frame, *(frame.add(new) for new in ([9, 0, 0], [0, 9, 0], [9, 9, 0]))])
    for _ in range(2):
        ratings = model.predict_rating(pairs)
        assert ((frame["rating"].min() <= ratings) & (ratings <= 5)).all()
        assert model.recommend_all()["score"].between(0, 1).all()
        model.update(pairs)
