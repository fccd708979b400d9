"""The modes that a caller has set in torch change nothing in a whole job."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from support import make

from shallow_ext import RBM, Ratings, Recommender, functional, reference, train_rbm
from shallow_ext._core.precision import autocasting
from shallow_ext.estimators import BernoulliRBM, RBFClassifier, RBFRegressor
from shallow_ext.generated import long_tail_ratings


@contextlib.contextmanager
def setting(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


MODES = {
    "autocast": lambda: torch.autocast("cpu"),
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "default device": lambda: setting(torch.set_default_device, "meta", None),
    "device block": lambda: torch.device("meta"),
    "float64": lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
    "bfloat16": lambda: setting(torch.set_default_dtype, torch.bfloat16, torch.float32),
}
modes = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
FRAME = pd.DataFrame(long_tail_ratings(80, 60, 1200, seed=0))
X = np.random.default_rng(0).random((90, 3))
V = np.random.default_rng(0).integers(-1, 2, (40, 9))


def recommender(folder):
    Recommender(hidden=8, ranking_hidden=8, epochs=5, ranking_epochs=3).fit(
        FRAME.drop(FRAME.index[::9])
    ).save(folder / "model")
    model = Recommender.load(folder / "model").to("cpu")
    frames = [model.recommend(3), model.recommend(ratings={1: 4.1}), model.recommend_all()]
    frames += [model.evaluate(FRAME[::9]), model.history_[["loss"]]]
    return [model.predict(FRAME), *(frame.to_numpy() for frame in frames)]


def estimators(folder):
    results = []
    for epochs in (None, 2):
        RBFClassifier(20, epochs=epochs).fit(X, X[:, 0] > 0.5).save(folder / "model")
        results.append(RBFClassifier.load(folder / "model").predict_proba(X))
        results.append(RBFRegressor(20, epochs=epochs).fit(X, X[:, 0]).predict(X))
    single = X.astype(np.float32)
    rbm = BernoulliRBM(4, random_state=0).fit(single).partial_fit(single)
    return [*results, rbm.transform(single), rbm.gibbs(single)]


def trainer(folder):
    results = []
    for number, settings in enumerate([{"validation": V, "persistent": True}, {"implicit": True}]):
        torch.manual_seed(0)
        rbm = RBM(9, 4, missing_as=0, device="cpu", dtype=torch.float32)
        for epochs in (2, 3):
            history = train_rbm(rbm, V, epochs=epochs, checkpoint=folder / str(number), **settings)
        results += [[epoch.loss for epoch in history], *(w.tolist() for w in rbm.weights())]
    return results


@modes
@pytest.mark.parametrize("job", [recommender, estimators, trainer])
def test_the_results_are_the_same(tmp_path_factory, mode, job):
    want = job(tmp_path_factory.mktemp("plain"))
    with mode():
        got = job(tmp_path_factory.mktemp("changed"))
    assert np.isfinite(want[0]).all()
    for one, expected in zip(got, want, strict=True):
        np.testing.assert_array_equal(one, expected, strict=True)


def test_a_callback_gets_its_callers_modes():
    seen = []

    def look(*_):
        seen.append((torch.empty(1).device.type, torch.is_autocast_enabled("cpu")))

    with torch.device("meta"), torch.autocast("cpu"):
        Recommender(epochs=1, ranking_epochs=1).fit(FRAME, on_epoch=look)
        look()
    assert seen == [("meta", True)] * 3


@pytest.mark.parametrize("form", [lambda v: v, Ratings.from_dense], ids=["dense", "Ratings"])
def test_an_rbm_computes_in_float32_under_autocast(device, form):
    rbm, v = RBM(9, 4, conditional=True, device=device), make.ratings(5, 9, 0.7, device=device)

    def results(v):
        torch.manual_seed(0)
        drawn = [m.gibbs(v, *rbm.weights()[:3]).phk for m in (functional, reference)]
        scores = [rbm(v), rbm.log_likelihood(v), rbm.pseudo_log_likelihood(v)]
        return [*drawn, *scores, rbm.predict(v, [0], [1]), *rbm.sample_v(rbm.sample_h(v)[1])]

    with torch.autocast(device, torch.bfloat16):
        got = results(form(v.bfloat16()))
    torch.testing.assert_close(got, results(form(v)), atol=0, rtol=0)


def test_autocast_is_seen_on_mps():
    tensor = SimpleNamespace(is_cpu=False, device=torch.device("mps"))
    assert not autocasting(tensor)
    with setting(lambda on: torch.set_autocast_enabled("mps", on), True, False):
        assert autocasting(tensor)
