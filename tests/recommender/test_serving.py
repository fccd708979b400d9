"""The calls that an application makes."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

from shallow_ext import Recommender
from shallow_ext.generated import long_tail_ratings

USER = 10**12 + 5


def rated(user, ratings):
    return pd.DataFrame({"user": user, "item": list(ratings), "rating": list(ratings.values())})


@pytest.mark.parametrize("kind", [list, tuple, np.array, pd.Series, torch.tensor])
def test_several_users(model, kind):
    users = [USER + 9, 7, USER, USER + 9]
    with pytest.warns(UserWarning, match="1 user.* not in the model"):
        top = model.recommend(kind(users), 3)
    want = pd.concat([model.recommend(u, 3).assign(user=u) for u in users], ignore_index=True)
    pd.testing.assert_frame_equal(top, want[["user", "item", "score"]], atol=1e-5)
    assert model.recommend([]).columns.tolist() == ["user", "item", "score"]


@pytest.mark.parametrize("seed", range(5))
def test_among_and_exclude_filter_the_full_list(model, data, seed):
    items, random = data[0]["item"].unique().tolist(), np.random.default_rng(seed)
    among, exclude = (set(random.choice(items, n).tolist()) for n in (5 * seed**3, 200))
    full = model.recommend(USER, 1000)
    want = full[full["item"].isin(among - exclude)][:10].reset_index(drop=True)
    pd.testing.assert_frame_equal(model.recommend(USER, among=among, exclude=exclude), want)
    everyone = model.recommend_all(among=among, exclude=exclude)
    assert everyone.query("user == @USER")["item"].tolist() == want["item"].tolist()
    assert model.recommend(USER, 1, exclude=full["item"][0])["item"][0] == full["item"][1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m.recommend([USER], ratings={"0003": 5}), ValueError, "one user"),
        (lambda m: m.recommend(USER, among=[["0003"]]), TypeError, "among holds a list"),
        (lambda m: m.recommend(USER, exclude=m.recommend(USER)), TypeError, "is a DataFrame"),
        (lambda m: m.similar_items("nothing"), ValueError, "'nothing' is not in the model"),
        (lambda m: m.similar_items(["0003"]), TypeError, "one id"),
        (lambda m: m.evaluate(rated(1, {1: 1}), k=0), ValueError, "k is 0"),
        (lambda m: m.update(rated("new", {"0003": 5, "0004": 70})), ValueError, "off the model"),
        (lambda m: m.update(rated("new", {"0003": 5})[["user", "item"]]), ValueError, "rating"),
    ],
)
def test_bad_calls_change_nothing(model, call, error, message):
    with pytest.raises(error, match=message):
        call(model)
    assert not model.knows_user("new")


def test_similar_items_share_a_genre(model):
    same = []
    for item in range(40):  # an item's generated genre is its number modulo 8
        similar = model.similar_items(item, 5)
        assert similar["score"].is_monotonic_decreasing
        assert item not in similar["item"].astype(int).tolist()
        same += (similar["item"].astype(int) % 8 == item % 8).tolist()
    assert np.mean(same) > 0.8


def test_k_sets_the_length_of_the_list(model, data):
    test = data[1].query("rating >= 3")
    hits = len(model.recommend_all(3).merge(test))
    assert model.evaluate(test, k=3)["precision@3"]["rbm"] == pytest.approx(
        hits / 3 / test["user"].nunique()
    )
    assert model.evaluate(test, k=10**9)[f"recall@{10**9}"]["rbm"] > 0.99


def test_update_serves_new_users_and_improves_known_ones(data, tmp_path):
    train, test = data
    late = (train["user"] % 5 == 0) | (np.arange(len(train)) % 3 == 0)
    model = Recommender().fit(train[~late])
    before = [model.evaluate(part).loc["rbm"] for _, part in test.groupby(test["user"] % 5 == 0)]
    model.update(train[late]).save(tmp_path / "model")
    after = [model.evaluate(part).loc["rbm"] for _, part in test.groupby(test["user"] % 5 == 0)]
    assert after[0]["rmse"] < before[0]["rmse"]
    assert after[1]["rmse"] < 0.9 * before[1]["rmse"]
    assert after[1]["ndcg@10"] > before[1]["ndcg@10"]
    assert model.recommend_all(1000).merge(train).empty
    loaded = Recommender.load(tmp_path / "model")
    assert loaded.predict_rating(test) == pytest.approx(model.predict_rating(test))


def test_update_replaces_a_rating_and_takes_a_new_item(model):
    ratings = {"0003": 5, "0011": 5, "0019": 1}
    twin = copy.copy(model).update(rated("new", dict.fromkeys(ratings, 2)))
    twin.update(rated("new", ratings)).update(rated("new", {"0003": np.nan}))
    pd.testing.assert_frame_equal(twin.recommend("new"), model.recommend(ratings=ratings))
    fans = np.arange(USER, USER + 30)
    twin.update(
        pd.DataFrame(
            {
                "user": [*fans, *fans],
                "item": np.repeat(["hit", "flop"], 30),
                "rating": np.repeat([5, 1], 30),
            }
        )
    )
    hit, flop = twin.predict_rating(rated(USER + 40, {"hit": 0, "flop": 0}))
    assert hit > flop + 1.5
    assert twin.recommend("new", 1000)["item"].tolist()[-2:] == ["hit", "flop"]
    with pytest.warns(UserWarning, match="learned nothing"):
        assert twin.similar_items("hit").empty
    assert not model.knows_item("hit")


def test_update_keeps_the_ids_and_the_scale_as_they_were(tmp_path):
    frame = pd.DataFrame(long_tail_ratings(60, 50, 900, seed=0)).eval("rating = 20 * rating")
    model = Recommender(threshold=60, epochs=1, ranking_epochs=1).fit(frame)
    want = model.recommend(42, 1)
    model.update(rated("042", {want["item"][0]: 150, "9000": 20, 9001.0: 20}))
    pd.testing.assert_frame_equal(model.recommend(42, 1), want)
    model.save(tmp_path / "model")
    for twin in (model, Recommender.load(tmp_path / "model")):
        with pytest.raises(ValueError, match="runs from 20 to 100"):
            twin.update(rated(1, {1: 250}))


def test_update_keeps_two_ids_of_one_column_apart(model):
    twin = copy.copy(model).update(rated("new", {"0003": 5, "3": 1}))
    assert len(twin.recommend("nobody", 1000)) == len(model.recommend("nobody", 1000)) + 1


@pytest.mark.parametrize("columns", [["user", "item", "rating"], ["user", "item"]])
def test_threads_read_beside_updates(columns):
    frame = pd.DataFrame(long_tail_ratings(60, 50, 900, seed=0))[columns]
    model = Recommender(epochs=2, ranking_epochs=2).fit(frame)
    want, interval = model.recommend(3, 3), sys.getswitchinterval()

    def work(number):
        if number % 3 == 0:
            model.update(rated(1000 + number, {1: 5, 1000 + number: 4})[columns])
        pd.testing.assert_frame_equal(model.recommend(3, 3), want)
        assert (model.predict(frame) > 0).all()

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(45)))
    finally:
        sys.setswitchinterval(interval)
    assert all(model.knows_user(n) and model.knows_item(n) for n in range(1000, 1045, 3))
