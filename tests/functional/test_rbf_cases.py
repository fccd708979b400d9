"""Hard inputs with known answers."""

import math

import pytest
import torch
from support import make, oracle
from support.radials import DECAYING, FORMULAS, GROWING

from shallow_ext import functional, reference
from shallow_ext.functional import KERNELS, rbf, rbf_linear

both = pytest.mark.parametrize("module", [functional, reference], ids=["fused", "reference"])


def tensors(device, *values, dtype=torch.float32):
    return [torch.tensor(value, device=device, dtype=dtype) for value in values]


@both
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_documented_formulas(target, module, kernel, dtype):
    us = [0, 1e-4, 0.02, 0.03, 0.2, 0.3, 0.7, 1, 1.5, 6]
    inputs = tensors(target, [[2 * u] for u in us], [[0.0]], [2.0], dtype=dtype)
    want = torch.tensor([[FORMULAS[kernel](u)] for u in us], dtype=torch.float64)
    oracle.assert_values(module.rbf(*inputs, kernel), want)


@both
@pytest.mark.parametrize("kernel", KERNELS)
def test_on_the_centre(target, module, kernel):
    inputs = tensors(target, [[1.0, 2.0]], [[1.0, 2.0]], [1.0])
    out, grads = oracle.with_gradients(module.rbf, inputs, torch.ones(1, 1), kernel=kernel)
    assert out.item() == FORMULAS[kernel](0)
    assert all((grad == 0).all() for grad in grads)


def test_far_from_the_origin(target):
    out = rbf(*tensors(target, [[1000000.0]] * 32, [[1000002.0]], [1.0]))
    oracle.assert_values(out, torch.full((32, 1), 0.135335))


@pytest.mark.parametrize("features", [1, 3, 17, 64, 784])
@pytest.mark.parametrize("rows", [32, 150])
def test_rows_as_their_own_centres(target, rows, features):
    x = (torch.randn(rows, features) * 7 + 3).to(target)
    assert (rbf(x, x, torch.ones(rows, device=target)).diagonal() == 1).all()


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_negative_width_is_its_size(target, kernel):
    x, centers, sigmas = make.rbf_inputs(9, 5, 2, device=target)
    assert torch.equal(rbf(x, centers, -sigmas, kernel), rbf(x, centers, sigmas, kernel))


@both
@pytest.mark.parametrize("width", [0.0, 1e-30])
@pytest.mark.parametrize("kernel", [*DECAYING, lambda u: (-u).exp()])
@pytest.mark.parametrize(("rows", "features"), [(5, 2), (130, 100)])
def test_vanishing_width(target, module, kernel, width, rows, features):
    x = torch.randn(rows, features, device=target)
    inputs = [x, x.clone(), torch.full((rows,), width, device=target)]
    out, grads = oracle.with_gradients(
        module.rbf, inputs, torch.full((rows, rows), 100), kernel=kernel
    )
    tolerance = 10 * width if module is functional else 1e-15  # one kernel is width / r
    torch.testing.assert_close(out.cpu(), torch.eye(rows), atol=tolerance, rtol=0)
    assert all(grad.isfinite().all() for grad in grads)


@both
@pytest.mark.parametrize("kernel", GROWING)
def test_growing_kernels_overflow_at_width_zero(target, module, kernel):
    out = module.rbf(*tensors(target, [[0.0], [0.001]], [[0.0]], [0.0]), kernel)
    assert out[:, 0].tolist() == [FORMULAS[kernel](0), math.inf]


@pytest.mark.parametrize(
    "sizes", [(1, 5, 3), (1, 5, 100), (140, 130, 100), (141, 3, 2), (2, 5, 300)]
)
def test_unused_centres_get_exactly_no_gradient(target, sizes):
    grad = torch.zeros(sizes[:2])
    grad[:, 0] = 1
    _, (_, centers, sigmas) = oracle.with_gradients(
        rbf, make.rbf_inputs(*sizes, device=target), grad
    )
    assert (centers[0] != 0).all()
    assert (centers[1:] == 0).all()
    assert (sigmas[1:] == 0).all()


@both
@pytest.mark.parametrize("rows", [1, 26, 300])
def test_float16_does_not_overflow_on_the_way(target, module, rows):
    out = module.rbf(*tensors(target, [[300.0]] * rows, [[0.0]], [300.0], dtype=torch.float16))
    assert (out == torch.tensor(0.60653, dtype=torch.float16)).all()


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    "sizes", [(20, 7, 3), (4, 7, 70), (140, 130, 100), (141, 3, 2), (4, 7, 300)]
)
def test_a_nan_stays_in_its_row(target, kernel, sizes):
    inputs = make.rbf_inputs(*sizes, 2, device=target)
    inputs[0][2, 1] = torch.nan
    others = torch.arange(sizes[0]) != 2
    for name, given in [("rbf", inputs[:3]), ("rbf_linear", inputs)]:
        grad = torch.randn(sizes[0], sizes[1] if name == "rbf" else 2)
        out, grads = oracle.with_gradients(getattr(functional, name), given, grad, kernel=kernel)
        want, want_grads = oracle.expected(
            name, [given[0][others], *given[1:]], grad[others], kernel=kernel
        )
        assert out[2].isnan().all()
        oracle.assert_values(out[others], want)
        oracle.assert_gradient(grads[0][others], want_grads[0])


@pytest.mark.parametrize("sizes", [(141, 3, 2), (141, 3, 70)])
def test_a_nan_width_stays_in_its_column(target, sizes):
    inputs = make.rbf_inputs(*sizes, device=target)
    inputs[2][2] = torch.nan
    grad = torch.randn(sizes[:2])
    out, grads = oracle.with_gradients(rbf, inputs, grad)
    want, want_grads = oracle.expected(
        "rbf", [inputs[0], inputs[1][:2], inputs[2][:2]], grad[:, :2]
    )
    assert out[:, 2].isnan().all()
    oracle.assert_values(out[:, :2], want)
    for got, expected in zip(grads[1:], want_grads[1:], strict=True):
        oracle.assert_gradient(got[:2], expected)


@pytest.mark.parametrize("sizes", [(0, 4, 3, 2), (4, 0, 3, 2), (4, 5, 3, 0)])
def test_nothing_to_compute(target, sizes):
    inputs = make.rbf_inputs(*sizes, device=target)
    for name, given, columns in [("rbf", inputs[:3], sizes[1]), ("rbf_linear", inputs, sizes[3])]:
        grad = torch.zeros(sizes[0], columns)
        out, grads = oracle.with_gradients(getattr(functional, name), given, grad)
        oracle.assert_values(out, oracle.expected(name, given, grad)[0])
        assert all((g == 0).all() and g.shape == t.shape for g, t in zip(grads, given, strict=True))


def test_more_than_two_to_the_31_outputs(device):
    x, centers, sigmas = make.rbf_inputs(33_000, 66_000, 1, device=device, dtype=torch.bfloat16)
    out = rbf(x.requires_grad_(), centers, sigmas)
    (grad,) = torch.autograd.grad(out, x, out.detach())
    for rows in [slice(0, 12), slice(-12, None)]:
        want, want_grads = oracle.with_gradients(
            rbf, [x[rows], centers, sigmas], out[rows].detach()
        )
        assert torch.equal(out[rows], want)
        torch.testing.assert_close(grad[rows], want_grads[0])


LAYOUTS = {
    "transposed": lambda t: t.t().contiguous().t(),
    "sliced": lambda t: t.repeat_interleave(2, -1)[..., ::2],
    "narrowed": lambda t: torch.cat([t, t], -1)[..., : t.shape[-1]],
    "offset": lambda t: torch.cat([t.new_zeros(1), t.flatten()])[1:].view(t.shape),
    "one row": lambda t: t[:1].expand(t.shape),
    "one column": lambda t: t[..., :1].expand(t.shape),
    "one number": lambda t: t.flatten()[0].expand(t.shape),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(
    "sizes", [(41, 37, 5), (300, 3, 2), (150, 1, 1), (60, 5, 70), (5, 6, 300), (150, 130, 50)]
)
def test_any_strides(target, sizes, layout, dtype):
    inputs = [layout(t) for t in make.rbf_inputs(*sizes, 3, device=target, dtype=dtype)]
    for function, given, columns in [(rbf, inputs[:3], sizes[1]), (rbf_linear, inputs, 3)]:
        grad = layout(torch.randn(sizes[0], columns, device=target, dtype=dtype))
        out, grads = oracle.with_gradients(function, given, grad)
        want, want_grads = oracle.with_gradients(
            function, [t.contiguous() for t in given], grad.contiguous()
        )
        for got, expected in zip([out, *grads], [want, *want_grads], strict=True):
            torch.testing.assert_close(got, expected)


@pytest.mark.parametrize("leading", [(), (2, 3), (2, 1, 4), (2, 0)])
def test_leading_axes(device, leading):
    inputs = make.rbf_inputs(1, 7, 3, 2, device=device)
    inputs[0] = torch.randn(*leading, 3, device=device)
    for name, given in [
        ("rbf", inputs[:3]),
        ("rbf_linear", inputs),
        ("squared_distances", inputs[:2]),
    ]:
        grad = torch.randn(*leading, 2 if name == "rbf_linear" else 7)
        out, grads = oracle.with_gradients(getattr(functional, name), given, grad)
        want, want_grads = oracle.expected(name, given, grad)
        oracle.assert_values(out, want)
        for got, expected in zip(grads, want_grads, strict=True):
            oracle.assert_gradient(got, expected)


@both
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.ones(4, 5)}, r"x has shape \(4, 5\).* 3 features"),
        ({"x": torch.tensor(1.0)}, r"x has shape \(\).* 3 features"),
        ({"x": torch.ones(4, 3, dtype=torch.int64)}, "x has dtype int64.*float32"),
        ({"centers": torch.ones(2, 3).double()}, "centers has dtype float64.*float32"),
        ({"centers": torch.ones(3)}, r"centers has shape \(3,\).*\(centres, features\)"),
        ({"centers": torch.ones(2, 3, device="meta")}, "centers is on meta.*x is on cpu"),
        ({"sigmas": torch.ones(2, 1)}, r"sigmas has shape \(2, 1\).*\(2,\)"),
        ({"kernel": "gauss"}, "kernel is 'gauss'.*gaussian, linear.*wendland"),
        ({"kernel": None}, "kernel is None.*gaussian"),
        ({"weight": torch.ones(1, 3)}, r"weight has shape \(1, 3\).*\(1, 2\)"),
        ({"bias": torch.ones(2)}, r"bias has shape \(2,\).*\(1,\)"),
    ],
)
def test_errors_name_the_argument(module, change, message):
    inputs = dict(
        zip(["x", "centers", "sigmas", "weight", "bias"], make.rbf_inputs(4, 2, 3, 1), strict=True)
    )
    with pytest.raises(ValueError, match=message):
        module.rbf_linear(**inputs | change)
    if not change.keys() & {"weight", "bias"}:
        del inputs["weight"], inputs["bias"]
        with pytest.raises(ValueError, match=message):
            module.rbf(**inputs | change)


def test_the_callers_floating_point_mode_is_kept(target):
    x, centers, sigmas = make.rbf_inputs(2000, 300, 2, device=target)
    out = rbf(x, centers, sigmas / 50)
    assert (out == 0).any()
    assert (torch.full((200_000,), 1e-30) * 1e-10 > 0).all()


@both
@pytest.mark.parametrize("name", ["scaled_distance", "squared_distance"])
def test_the_operators_own_names_are_not_kernels(device, module, name):
    inputs = make.rbf_inputs(3, 2, 2, 1, device=device)
    for function, given in [(module.rbf, inputs[:3]), (module.rbf_linear, inputs)]:
        with pytest.raises(ValueError, match="must be one of"):
            function(*given, kernel=name)
