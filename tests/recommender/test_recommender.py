import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from shallow_ext import Recommender, read_ratings
from shallow_ext.cli.rbm import split
from shallow_ext.generated import long_tail_ratings


def frame_of(*rows):
    return pd.DataFrame(rows, columns=["user", "item", "rating"])


def test_it_beats_the_baselines(data, device):
    scores = Recommender(device=device).fit(data[0]).evaluate(data[1])
    assert scores["auc"]["rbm"] > scores["auc"]["item mean"] + 0.05
    assert scores["rmse"]["rbm"] < 0.9 * scores["rmse"]["item mean"]
    assert scores["log_loss"]["rbm"] < scores["log_loss"]["item mean"]
    assert scores["ndcg@10"]["rbm"] > scores["ndcg@10"]["popularity"] + 0.03


@pytest.mark.parametrize(
    ("file", "threshold", "ndcg", "rmse"),
    [
        ("ml-latest-small/ratings.csv", 3, 0.34, 0.83),
        ("movietweetings/ratings.dat", 6, 0.115, 1.55),
    ],
)
def test_real_data(real_data, file, threshold, ndcg, rmse):
    train, test = split(read_ratings(real_data / file), 0.2, 0)
    model = Recommender().fit(train)
    scores = model.evaluate(test)
    assert model.threshold_ == threshold
    assert scores["auc"]["rbm"] > 0.8
    assert scores["rmse"]["rbm"] < rmse
    assert scores["ndcg@10"]["rbm"] > max(ndcg, scores["ndcg@10"]["popularity"])


def test_the_scores_agree_with_scikit_learn(model, data):
    test = data[1]
    liked, chances, ours = test["rating"] >= 3, model.predict(test), model.evaluate(test).loc["rbm"]
    assert ours["auc"] == pytest.approx(roc_auc_score(liked, chances))
    assert ours["log_loss"] == pytest.approx(log_loss(liked, chances))
    assert ours["error"] == pytest.approx(
        (liked - chances).abs().groupby(test["user"]).mean().mean()
    )
    hits = pd.crosstab(test["user"][liked], test["item"][liked])
    top = model.recommend_all().pivot(index="user", columns="item", values="score")
    hits, top = (
        t.reindex(index=hits.index, columns=hits.columns.union(top.columns)).fillna(0)
        for t in (hits, top)
    )
    assert ours["ndcg@10"] == pytest.approx(ndcg_score(hits, top, k=10))
    assert ours["precision@10"] == pytest.approx((hits * (top > 0)).sum(axis=1).mean() / 10)
    assert ours["recall@10"] == pytest.approx(
        ((hits * (top > 0)).sum(axis=1) / hits.sum(axis=1)).mean()
    )


def test_test_ratings_never_feed_the_model(model, data):
    before = model.predict(data[1])
    model.evaluate(data[1])
    np.testing.assert_array_equal(model.predict(data[1].assign(rating=1)), before)


def test_only_unrated_items_are_recommended():
    model = Recommender().fit(frame_of(("a", "x", 1), ("a", "z", 0), ("b", "y", 1)))
    assert model.recommend("a")["item"].tolist() == ["y"]
    assert model.recommend("a", ratings={"y": 1}).empty


def test_one_user_all_users_and_a_new_user_agree(model, data, monkeypatch):
    user = data[0]["user"].iloc[-1]
    own, top = data[0][data[0]["user"] == user], model.recommend(user, 7)
    assert list(top.columns) == ["item", "score"]
    assert top["score"].is_monotonic_decreasing
    assert len(set(top["item"]) - set(own["item"])) == 7
    monkeypatch.setattr("shallow_ext.recommender.top._BLOCK", 5000)
    everyone = model.recommend_all(7)
    for other in (
        everyone[everyone["user"] == user][["item", "score"]].reset_index(drop=True),
        model.recommend(n=7, ratings=own),
        model.recommend(str(user), 7),
    ):
        pd.testing.assert_frame_equal(other, top, atol=1e-5)


def test_a_few_ratings_steer_a_new_user(model):
    def in_genre(top):  # an item's generated genre is its number modulo 8
        return (top["item"].astype(int) % 8 == 3).sum()

    top = model.recommend(ratings={"0003": 5, "0011": 5, "0019": 4, "no such item": 5})
    assert in_genre(top) > in_genre(model.recommend("nobody")) + 1


def test_unknown_users_and_items(model, data):
    train = data[0]
    likes = train["item"][train["rating"] >= 3].value_counts()
    assert likes[model.recommend("nobody", 5)["item"]].tolist() == likes[:5].tolist()
    means = train.groupby("item")["rating"].agg(["mean", "size"]).query("size > 30")["mean"]
    best, worst, unknown = model.predict(
        pd.DataFrame({"user": "nobody", "item": [means.idxmax(), means.idxmin(), "?"]})
    )
    assert worst < unknown < best
    assert unknown == pytest.approx((train["rating"] >= 3).mean(), abs=0.15)
    assert model.predict(train[:0]).shape == (0,)


def test_a_rare_item_is_found_by_those_who_like_its_company():
    crowd = pd.DataFrame(long_tail_ratings(3000, 12_000, 60_000, seed=0))[["user", "item"]]
    niche = [(f"fan {user}", f"niche {item}") for user in range(4) for item in range(8)]
    frame = pd.concat([crowd, pd.DataFrame(niche, columns=["user", "item"])])
    model = Recommender(ranking_hidden=64).fit(frame)
    top = model.recommend(ratings=[f"niche {item}" for item in range(7)], n=10**6)
    assert "niche 7" in top["item"][:50].tolist()
    assert (top["score"] > 0).all()


@pytest.mark.parametrize(
    ("ratings", "threshold"),
    [([0, 1], 0.5), ([-1, 1], 0.5), ([0.5, 5], 3), ([0, 10], 6)],
)
def test_the_threshold_fits_the_scale(ratings, threshold):
    model = Recommender().fit(frame_of((1, 1, ratings[0]), (1, 2, ratings[1])))
    assert model.threshold_ == threshold
    assert 0 < model.predict(frame_of((1, 2, 0)))[0] < 1


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (frame_of((1, 1, 1), (1, 2, 7)), "from 1 to 7.*threshold="),
        (frame_of((1, 1, -10), (1, 2, 10)), "threshold="),
        (frame_of((1, 1, 4), (None, 2, 5)), "user is missing in row 1"),
        (frame_of((1, 1, 4), (1, 2, "good")), "row 1: the rating 'good' is not a number"),
        (frame_of(((1, 2), 1, 4)), "ids must be numbers or strings"),
        (frame_of((1, 1, 4)).drop(columns="item"), "needs one each of"),
        (frame_of(), "no ratings"),
    ],
)
def test_bad_frames(frame, message):
    with pytest.raises(ValueError, match=message):
        Recommender().fit(frame)


def test_fits_repeat_and_leave_the_global_generator_alone(model, data):
    state = torch.get_rng_state()
    np.testing.assert_array_equal(
        Recommender().fit(data[0]).predict(data[1]), model.predict(data[1])
    )
    assert torch.equal(torch.get_rng_state(), state)


def test_saving_and_pickling(model, data, tmp_path, device):
    model.save(tmp_path / "model")
    for twin in (Recommender.load(tmp_path / "model", device), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(twin.predict(data[1]), model.predict(data[1]), atol=1e-5)
        pd.testing.assert_frame_equal(twin.recommend_all(1), model.recommend_all(1), atol=1e-5)
        pd.testing.assert_frame_equal(twin.history_, model.history_)


def test_ratings_that_are_all_liked():
    frame = pd.DataFrame(long_tail_ratings(80, 60, 1200, seed=0)).assign(rating=5)
    model = Recommender().fit(frame)
    assert (model.predict(frame) > 0.95).all()
    assert len(model.recommend(0, 5)) == 5
