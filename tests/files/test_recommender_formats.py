"""Recommenders of each format answer as they did when they were saved."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch

from shallow_ext import Recommender

FIXTURES = Path(__file__).parents[1] / "fixtures"  # never to be written again


def check(model, folder, name):
    expected = json.loads((FIXTURES / folder / "expected.json").read_text())
    pairs, want = pd.DataFrame(expected["pairs"]), expected[name]
    assert model.predict(pairs) == pytest.approx(want["liked"], abs=1e-5)
    tops = {"top": model.recommend(3, 30), "new": model.recommend(n=3, ratings={2: 5, 25: 5})}
    for key, top in tops.items():
        pd.testing.assert_frame_equal(top, pd.DataFrame(want[key]), atol=1e-5)
    if "ratings" in want:
        assert model.predict_rating(pairs) == pytest.approx(want["ratings"], abs=1e-5)
    elif name == "stars":
        with pytest.raises(ValueError, match="needs a refit"):
            model.predict_rating(pairs)


@pytest.mark.parametrize("name", ["stars", "implicit"])
@pytest.mark.parametrize("folder", ["format2", "format3", "format4"])
def test_a_file_opens_and_is_saved_again(folder, name, tmp_path, device):
    model = Recommender.load(FIXTURES / folder / name, device)
    check(model, folder, name)
    model.save(tmp_path / "model")
    check(Recommender.load(tmp_path / "model"), folder, name)


@pytest.mark.parametrize("folder", ["format2", "format3", "format4"])
def test_pickled_models(folder):
    """Without the table, whose ids only their own version of pandas need read."""
    model = Recommender.load(FIXTURES / folder / "stars")
    modules = torch.load(FIXTURES / folder / "modules.pt", weights_only=False)
    model._parts = (model._parts[0], *modules)
    check(model, folder, "stars")


def test_an_old_model_takes_updates():
    model = Recommender.load(FIXTURES / "format2" / "stars")
    more = pd.DataFrame({"user": "new", "item": [2, 25, "unheard of"], "rating": 5})
    want = model.recommend(n=3, ratings={2: 5, 25: 5})
    top = model.update(more).recommend("new", 3)
    pd.testing.assert_frame_equal(top, want, check_dtype=False)
    assert (model.predict(more) > 0.5).all()
    assert model.similar_items(2, 3)["score"].is_monotonic_decreasing
    assert pd.isna(model.evaluate(more.assign(user=4))["rmse"]["rbm"])
