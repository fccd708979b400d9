"""`RBFInterpolator` beside SciPy's."""

import pickle
import random

import numpy as np
import pytest
import scipy.interpolate
import torch
from torch import nn
from torch.autograd import gradcheck

from shallow_ext import RBFInterpolator
from shallow_ext.layers.splines import KERNELS


def data(seed=0, points=40, dimensions=2, shape=()):
    draw = np.random.default_rng(seed)
    y, x = draw.random((points, dimensions)), draw.random((33, dimensions))
    return y, draw.normal(size=(points, *shape)), x


def check(y, d, x, **options):
    got = RBFInterpolator(y, d, **options)(x)
    want = scipy.interpolate.RBFInterpolator(y, d, **options)(x)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-7 * max(np.abs(want).max(initial=0), 1))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("seed", range(10))
def test_scipys_results(kernel, seed):
    draw = random.Random(seed)
    dimensions, shape = draw.choice([2, 3, 5]), draw.choice([(), (1,), (2, 3)])
    y, d, x = data(seed, 60, dimensions, shape)
    options = {
        "neighbors": draw.choice([None, None, 57, 100]),
        "smoothing": draw.choice([0, 0.1, np.linspace(0, 1, 60)]),
        "epsilon": draw.choice([4, 7.5]),
        "degree": draw.choice([None, 2, 3 if dimensions < 5 else None]),
    }
    check(y, d + 1j * d[::-1] if seed % 3 == 0 else d, x, kernel=kernel, **options)


@pytest.mark.parametrize("kernel", ["linear", "thin_plate_spline", "cubic"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e6, 0), (1, 1e5)])
@pytest.mark.parametrize("neighbors", [None, 10])
def test_far_tiny_and_huge_coordinates(kernel, scale, offset, neighbors):
    y, d, x = data()
    check(scale * y + offset, d, scale * x + offset, kernel=kernel, neighbors=neighbors)


def test_other_inputs(monkeypatch):
    y, d, x = data()
    check([[0], [1], [3]], [1, 2, 5], [[2], [-1]], kernel="CUBIC")
    check(y.astype(np.float32), d.astype(np.float32), x.astype(np.float32))
    check(y, d, x, kernel="gaussian", epsilon=5, degree=-1)
    check(y, d, x, kernel="linear", neighbors=1)
    check(y[:1], d[:1], x, kernel="linear")
    check(y, d, x[:0])
    check(y * [1e-12, 0], d, x * [1e-12, 0], kernel="linear")
    sphere = torch.nn.functional.normalize(torch.randn(40, 3).double()).numpy()
    check(sphere, d, sphere[:5], kernel="quintic")  # where the monomials are not independent
    monkeypatch.setattr("shallow_ext.layers.interpolator._ENTRIES_AT_ONCE", 500)
    check(y, d, x, neighbors=7)


@pytest.mark.parametrize("neighbors", [None, 8])
def test_a_nan_stays_in_its_query_or_column(neighbors):
    y, d, x = data(shape=(2,))
    x[3, 0] = d[:, 1] = np.nan
    x[3, 1] = 1e200
    missing = np.isnan(RBFInterpolator(y, d, neighbors)(x))
    assert missing[:, 1].all()
    assert missing[:, 0].nonzero()[0].tolist() == [3]


@pytest.mark.parametrize("neighbors", [None, 6])
@pytest.mark.parametrize("kernel", ["linear", "thin_plate_spline", "multiquadric"])
def test_gradients(device, kernel, neighbors):
    y, d, x = data(points=8, shape=(2,))
    leaves = [torch.tensor(a, device=device, requires_grad=True) for a in (y, d, x[:4], y[:, 0])]

    def function(y, d, x, smoothing):
        return RBFInterpolator(y, d, neighbors, smoothing, kernel, 2)(x)

    assert gradcheck(function, leaves)


def test_float32_tensors_are_solved_in_float64(device):
    y, d, x = (torch.tensor(a, device=device).float() for a in data(points=300))
    got = RBFInterpolator(y, d, kernel="quintic")(x)
    want = scipy.interpolate.RBFInterpolator(y.cpu(), d.cpu(), kernel="quintic")(x.cpu())
    torch.testing.assert_close(got, torch.tensor(want).to(x), rtol=1e-3, atol=1e-3)


def test_parameters_train(device):
    y, d, x = (torch.tensor(a, device=device) for a in data(points=10))
    model, want = RBFInterpolator(y, nn.Parameter(0 * d)), RBFInterpolator(y, d)(x)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=100, tolerance_change=0)

    def loss():
        optimizer.zero_grad()
        (value := (model(x) - want).square().sum()).backward()
        return value

    optimizer.step(loss)
    for model in (model, model.requires_grad_(False)):  # noqa: B020
        torch.testing.assert_close(model(x), want, rtol=0, atol=1e-4)


@pytest.mark.parametrize("neighbors", [None, 8])
def test_it_is_stored_and_cast_whole(neighbors):
    y, d, x = data()
    model = RBFInterpolator(y, d, neighbors)
    want, other = model(x), RBFInterpolator(*data(1)[:2], neighbors)
    y[:] = d[:] = 0
    other.load_state_dict(model.state_dict())
    for found in (model, other, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(found(x), want)
    np.testing.assert_array_equal(model.half()(x), want)


@pytest.mark.parametrize("neighbors", [None, 8])
def test_a_frozen_parameter_is_never_stale(neighbors):
    (y, d, x), moved = data(), data(1)[0]
    points = nn.Parameter(torch.tensor(y), requires_grad=False)
    model = RBFInterpolator(points, d, neighbors)
    model(x)
    points.copy_(torch.tensor(moved))
    np.testing.assert_allclose(model(x), RBFInterpolator(moved, d, neighbors)(x), atol=1e-10)


@pytest.mark.parametrize("neighbors", [None, 8])
def test_torchs_modes_and_transforms(device, neighbors):
    y, d, x = (torch.tensor(a, device=device) for a in data())
    with torch.inference_mode():
        model = RBFInterpolator(y, d, neighbors)
    want = model(x)
    (slopes,) = torch.autograd.grad(model(x.requires_grad_()).sum(), x)
    x = x.detach()
    found = torch.func.vmap(torch.func.grad(lambda query: model(query[None])[0]))(x)
    torch.testing.assert_close(found, slopes)
    for axes in [(0, None, None), (None, 0, None), (None, None, 0)]:
        given = (y, d, y.new_zeros(()))
        twice = [t if a is None else torch.stack([t, t]) for t, a in zip(given, axes, strict=True)]
        both = torch.func.vmap(lambda y, d, s: RBFInterpolator(y, d, neighbors, s)(x), axes)
        torch.testing.assert_close(both(*twice), want.expand(2, -1))
    program = torch.export.export(model, (x,)).module()
    for other in (program, torch.compile(model, fullgraph=True, backend="aot_eager")):
        torch.testing.assert_close(other(x), want)


@pytest.mark.parametrize("library", [RBFInterpolator, scipy.interpolate.RBFInterpolator])
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"y": np.ones(4)}, ValueError, "y"),
        ({"d": np.ones(3)}, ValueError, "first axis"),
        ({"smoothing": np.ones(3)}, ValueError, "smoothing"),
        ({"kernel": "thin_plate"}, ValueError, "one of"),
        ({"kernel": "gaussian"}, ValueError, "epsilon"),
        ({"degree": -2}, ValueError, "at least -1"),
        ({"degree": 2}, ValueError, "At least 6 data points"),
        ({"neighbors": 2}, ValueError, "At least 3 data points"),
        ({"y": [[0, 0], [1, 0], [2, 0], [4, 0]]}, np.linalg.LinAlgError, "full column rank"),
        ({"y": [[0, 0], [0, 0], [1, 0], [0, 1]]}, np.linalg.LinAlgError, "Singular"),
    ],
)
def test_scipys_errors(library, change, error, message):
    y, d, _ = data(points=4)
    with pytest.raises(error, match=message):
        library(**{"y": y, "d": d} | change)


def test_other_errors():
    y, d, x = data()
    with pytest.warns(UserWarning, match="below 2"):
        RBFInterpolator(y, d, kernel="quintic", degree=0)
    with pytest.raises(ValueError, match=r"must be \(queries, 2\)"):
        RBFInterpolator(y, d)(x[0])
    with pytest.raises(ValueError, match="y holds NaN"):
        RBFInterpolator(np.where(y < 0.1, np.nan, y), d)
    with pytest.raises(ValueError, match="pass neighbors"):
        RBFInterpolator(*data(points=50_001)[:2])
    with pytest.raises(np.linalg.LinAlgError, match="points repeat"):
        RBFInterpolator(y.repeat(2, 0), d.repeat(2), neighbors=20)(x)
