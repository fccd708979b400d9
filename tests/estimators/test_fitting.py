import numpy as np
import pytest
import torch
from sklearn import datasets

from shallow_ext import reference
from shallow_ext.estimators import RBFClassifier, RBFRegressor
from shallow_ext.estimators.fitting import ridge
from shallow_ext.estimators.fitting.rows import Rows
from shallow_ext.estimators.fitting.tasks import Classes, Values


@pytest.mark.parametrize(("task", "factor"), [(Classes(), 9), (Values(), 9 * 4 / 2)])
def test_the_slope_is_that_of_the_loss(task, factor):
    outputs = torch.randn(9, 4, requires_grad=True)
    classes = Rows(outputs.detach(), torch.arange(9) % 4, classes=4)
    rows = classes if isinstance(task, Classes) else Rows(classes.x, classes.targets())
    (gradient,) = torch.autograd.grad(task.loss(outputs, rows), outputs)
    torch.testing.assert_close(task.slope(outputs.detach(), rows.targets()), factor * gradient)


@pytest.mark.parametrize("weighting", [None, "weights", "tally"])
@pytest.mark.parametrize(("rows", "centers"), [(30, None), (30, 7), (2100, 170)])
def test_left_out_outputs_are_those_of_a_fit_without_the_row(rows, centers, weighting):
    x, y = torch.randn(rows, 8).double(), torch.randn(rows, 2).double()
    counts = torch.randint(1, 5 if weighting else 2, (rows,)).double()
    table = Rows(x, y, counts if weighting else None, tally=weighting == "tally")
    points, mean = x[-centers:] if centers else x, counts @ y / counts.sum()
    sigmas = torch.full((len(points),), 1.5).double()
    features, norm = reference.rbf(x, points, sigmas), reference.rbf(points, points, sigmas)

    def weights(counts):
        weighted = features.t() * counts
        return torch.linalg.solve(weighted @ features + 0.1 * norm, weighted @ (y - mean))

    if centers:
        found = ridge.on_centers(table, points, 1.5, "gaussian", 3)(0.1)
    else:
        found = ridge.on_rows(table, 1.5, "gaussian")(0.1)
    torch.testing.assert_close(found.weight, weights(counts))
    for row in range(3):
        rest = counts - (torch.arange(rows) == row) * (1 if table.tally else counts)
        torch.testing.assert_close(found.left_out[row], mean + features[row] @ weights(rest))


def held_out_score(model, x, y, rows):
    return model.fit(x[:rows], y[:rows]).score(x[rows:], y[rows:])


def test_a_pattern_too_fine_for_a_small_sample():
    x = np.random.default_rng(0).uniform(0, 12, (5000, 2))
    assert held_out_score(RBFClassifier(), x, x.astype(int).sum(1) % 2, 2800) > 0.85


def test_a_weak_signal():
    x, y = datasets.make_friedman1(8000, noise=12, random_state=0)
    assert held_out_score(RBFRegressor(), x, y, 2800) > 0.09  # of a possible 0.14


def test_a_rare_class():
    x = np.random.default_rng(0).normal(size=(9000, 3))
    y = ((x - 0.5) ** 2).sum(1) < 0.25
    found = RBFClassifier().fit(x[:2800], y[:2800]).predict(x[2800:])
    assert (found != y[2800:]).sum() < y[2800:].sum() / 2


@pytest.mark.parametrize("rows", [300, 1000, 3500])
def test_a_smooth_function_without_noise(rows):
    x = np.random.default_rng(0).uniform(-1, 1, (rows + 500, 2))
    assert held_out_score(RBFRegressor(), x, np.sin(3 * x).prod(1), rows) > 1 - 1e-5


def test_descent_learns_which_columns_matter():
    x, y = datasets.make_friedman1(7000, noise=1, random_state=0)
    model = RBFRegressor()
    assert held_out_score(model, x, y, 6000) > 0.95
    assert model.loss_curve_[-1] < model.loss_curve_[0]
    assert model.scale_[:5].max() < model.scale_[5:].min()


@pytest.mark.parametrize("epochs", [0, 1, 7])
def test_a_given_width_and_epochs_are_kept(epochs):
    x, y = datasets.make_friedman1(3200, random_state=0)
    model = RBFRegressor(50, width=2.5, epochs=epochs).fit(x, y)
    assert (model.width_, len(model.loss_curve_)) == (2.5, epochs)
    np.testing.assert_allclose(model.scale_, x.std(0))
    assert model.network_.rbf.centers.shape == (50, 10)


@pytest.mark.parametrize("rows", [40, 4000])
def test_each_distinct_row_gets_a_centre(rows):
    x = np.r_[np.arange(20.0), np.zeros(rows)][:, None]
    model = RBFRegressor(epochs=0).fit(x, x[:, 0])
    centers = model.network_.rbf.centers.numpy() * model.scale_ + model.mean_
    np.testing.assert_allclose(np.sort(centers[:, 0]), np.arange(20), atol=1e-5)


@pytest.mark.parametrize("epochs", [None, 3])
@pytest.mark.parametrize("rows", [1, 50, 3100])
def test_nothing_to_learn_from(rows, epochs):
    y = np.arange(rows) % 5.0
    model = RBFRegressor(epochs=epochs).fit(np.ones((rows, 2)), y)
    np.testing.assert_allclose(model.predict(np.ones((1, 2))), y.mean(), atol=1e-4)


def test_the_seed_decides_and_torchs_own_is_left_alone():
    x, y = datasets.make_moons(3200, noise=0.2, random_state=0)
    before = torch.get_rng_state()
    first, again, other = (
        RBFClassifier(40, random_state=seed).fit(x, y).predict_proba(x) for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert np.abs(first - other).max() > 0
    assert torch.equal(torch.get_rng_state(), before)


def test_the_width_suits_the_number_of_centres():
    x = np.random.default_rng(0).uniform(0, 4, (4000, 2))
    assert held_out_score(RBFClassifier(60), x, x.astype(int).sum(1) % 2, 2000) > 0.93
