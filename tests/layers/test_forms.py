"""The layers' `widths` and `normalized`."""

import pytest
import torch
from support import oracle
from torch import func

from shallow_ext import RBF, RBFNet, reference

SHAPES = {"shared": (1,), "center": (6,), "feature": (6, 3), "full": (6, 3, 3)}
all_widths = pytest.mark.parametrize("widths", SHAPES)
either = pytest.mark.parametrize("normalized", [False, True])


def by_reference(net, x):
    given = net.rbf.centers, net.rbf.sigmas, net.linear.weight, net.linear.bias
    return reference.rbf_linear(x, *given, normalized=net.rbf.normalized)


@all_widths
@either
def test_the_net_is_its_two_layers(device, widths, normalized):
    net = RBFNet(3, 6, 2, widths=widths, normalized=normalized, device=device)
    x = torch.rand(2, 5, 3, device=device)
    assert net.rbf.sigmas.shape == SHAPES[widths]
    assert all(parameter.is_contiguous() for parameter in net.parameters())
    oracle.assert_values(net(x), by_reference(net, x))
    oracle.assert_values(net.linear(net.rbf(x)), net(x))
    assert (widths in repr(net), "normalized" in repr(net)) == (widths != "center", normalized)


@all_widths
@either
@pytest.mark.parametrize("features", [2, 6, 130])
def test_it_learns_from_its_start(widths, normalized, features):
    x = 2 * torch.rand(100, features) - 1
    y, net = (3 * x[:, :1]).sin(), RBFNet(features, 20, 1, widths=widths, normalized=normalized)
    optimizer, losses = torch.optim.Adam(net.parameters(), 0.03), []
    for _ in range(60):
        optimizer.zero_grad()
        (loss := (net(x) - y).square().mean()).backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.5 * y.var()


@pytest.mark.parametrize("widths", ["feature", "full"])
@pytest.mark.parametrize("method", ["kmeans", "sample"])
def test_init_from_does_not_depend_on_the_columns_units(device, widths, method):
    x = torch.randn(300, 3, device=device, dtype=torch.float64)
    change = x.new_tensor([1e3, 1, 1e-3]).diag()
    values = []
    for data in (x, x @ change + 50):
        torch.manual_seed(0)
        layer = RBF(3, 6, widths=widths, device=device).double().init_from(data, method)
        values.append(layer(data))
    torch.testing.assert_close(*values)
    assert values[0].amax(1).median() > 0.5


def test_full_widths_start_along_the_data():
    x = torch.randn(500, 2) @ torch.tensor([[1, 1], [0, 0.05]])
    lower = RBF(2, 5, widths="full").init_from(x).sigmas
    covariance = lower @ lower.mT
    assert (covariance[:, 0, 1] / covariance.diagonal(0, 1, 2).prod(1).sqrt() > 0.99).all()


@all_widths
@pytest.mark.parametrize("column", ["constant", "repeated"])
def test_init_from_degenerate_columns(widths, column):
    x = torch.randn(50, 3)
    x[:, 2] = 0.1 if column == "constant" else x[:, 0]
    assert RBF(3, 6, widths=widths).init_from(x)(x).amax(1).median() > 0.5
    assert RBF(3, 1, widths=widths).init_from(x[:1])(x[:1]).item() == 1


def test_refusals():
    with pytest.raises(ValueError, match="shared, center, feature, full"):
        RBF(2, 3, widths="diagonal")
    with pytest.raises(ValueError, match="one that decays"):
        RBFNet(2, 3, 1, "cubic", normalized=True)


@pytest.mark.parametrize(
    ("widths", "normalized"), [("shared", False), ("feature", True), ("full", True)]
)
def test_compile_export_and_fx(device, tmp_path, widths, normalized):
    net = RBFNet(3, 6, 2, widths=widths, normalized=normalized, device=device)
    rows = {"x": {0: torch.export.Dim("rows")}}
    program = torch.export.export(net, (torch.rand(5, 3, device=device),), dynamic_shapes=rows)
    torch.export.save(program, file := tmp_path / "net.pt2")
    assert "shallow_ext.rbf_" in str(program.graph)
    compiled = torch.compile(net, fullgraph=True, dynamic=True, backend="aot_eager")
    for x in (torch.rand(count, 3, device=device) for count in (7, 20)):
        want = by_reference(net, x)
        for other in (torch.export.load(file).module(), torch.fx.symbolic_trace(net), compiled):
            oracle.assert_values(other(x), want)
        found = (
            torch.autograd.grad(y.square().sum(), [*net.parameters()]) for y in (compiled(x), want)
        )
        for pair in zip(*found, strict=True):
            oracle.assert_gradient(*pair)
    assert net.to("meta")(x.to("meta")).shape == (20, 2)


@all_widths
def test_torch_func(device, widths):
    net = RBFNet(3, 6, 1, widths=widths, normalized=True, device=device)
    x = torch.rand(4, 3, device=device)
    got = func.vmap(func.hessian(lambda row: net(row)[0]))(x)
    want = [torch.autograd.functional.hessian(lambda row: net(row)[0], row) for row in x]
    assert got.any()
    oracle.assert_values(got, torch.stack(want))
