"""The layers under the rest of PyTorch, each checked by value."""

import io

import pytest
import torch
from support import make, oracle
from torch import func
from torch.utils.checkpoint import checkpoint

from shallow_ext import RBF, RBM, Ratings, RBFNet, functional, reference

ops = torch.ops.shallow_ext
fused_functions = pytest.mark.parametrize("name", ["rbf", "rbf_linear", "squared_distances"])


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def inputs_for(name, rows=6, **options):
    return make.rbf_inputs(rows, 5, 3, 2, **options)[: {"rbf": 3, "rbf_linear": 5}.get(name, 2)]


def check_function(function, name, inputs):
    grad = torch.randn(len(inputs[0]), 2 if name == "rbf_linear" else 5)
    out, grads = oracle.with_gradients(function, inputs, grad)
    want, want_grads = oracle.expected(name, inputs, grad)
    oracle.assert_values(out, want)
    for got, expected in zip(grads, want_grads, strict=True):
        oracle.assert_gradient(got, expected)


def test_opcheck(device):
    x, c, s, w, bias = plain = make.rbf_inputs(6, 5, 3, 2, device=device)
    leaves = [tensor.clone().requires_grad_() for tensor in plain]
    v, (W, a, b) = make.ratings(4, 6, 0.5, device=device), make.rbm_weights(6, 3, device=device)
    rated, key = Ratings.from_dense(v), torch.tensor([7], device=device)
    rows, h = (rated.values, rated.offsets, rated.items), torch.rand(4, 3, device=device)
    velocities = [torch.rand_like(t) for t in (W, a, b)]
    state = [W, a, b], velocities, rated.items.new_zeros(6), 2, 0.9, 0.01
    items = [tensor[None].clone().requires_grad_() for tensor in plain]
    lined, along = [tensor[None] for tensor in plain], x.new_ones(1, 6, 2, 3)
    cpu_only = [
        (ops.rbf_directional, (x.new_ones(6, 5), x, c, s, "cubic", x, c, None, None, 11)),
        (ops.hidden_logits, (*rows, W, a, W, -1.0)),
        (ops.hidden_logits_backward, (h, v, W, -1.0)),
        (ops.copy_transposed, (x.new_empty(3, 6), x)),
        (ops.add_gram, (x.new_zeros(3, 3).double(), x.double())),
    ]
    for operator, arguments in [
        (ops.rbf, (*leaves[:3], "gaussian", None)),
        (ops.rbf_linear, (*leaves, "cubic")),
        (ops.rbf_linear, (*leaves[:4], None, "cubic")),
        (ops.squared_distances, leaves[:2]),
        (ops.rbf_batch, (*items[:3], None, None, None, "cubic", "sum")),
        (ops.rbf_batch, (*items[:3], items[2], items[3], None, "matern32", "softmax")),
        (ops.rbf_batch, (*items[:2], items[1], None, None, None, "gaussian", "logsumexp")),
        (
            ops.rbf_linear_directional,
            (lined[0][..., :2], *lined[:4], along, None, None, "cubic", 29),
        ),
        (ops.rbf_backward, (x.new_ones(6, 5), x, c, s, "gaussian", None, 5)),
        (ops.rbf_linear_backward, (bias.expand(6, 2), x, c, s, w, "linear", 10)),
        *(cpu_only if device == "cpu" else []),
        (ops.squared_distances_backward, (x.new_ones(6, 5), x, c, 3)),
        (ops.gibbs, (v, None, None, W, a, b, None, key, None, 2, -1.0)),
        (ops.gibbs, (*rows, W, a, b, W, key, None, 2, 0.0)),
        (ops.sample_hidden, (v, None, None, W, a, None, key, None, None)),
        (ops.unit_chain, (*rows, None, W, a, b, b.exp(), None, h[:, 0], key, None, 1, 2, True)),
        (
            ops.unit_chain,
            (v[:, :3], None, None, h, W, h, b, None, None, None, key, None, 2, 1, True),
        ),
        (ops.sample_visible, (h, W, b, key, None)),
        (ops.catch_up, (rated.items, *state)),
        (ops.contrastive_update, (*rows, 1 - rated.values, h, h / 2, 0.0, 0.1, *state)),
    ]:
        assert set(torch.library.opcheck(operator.default, tuple(arguments)).values()) == {
            "SUCCESS"
        }


@fused_functions
def test_compile_with_a_dynamic_batch(device, name):
    compiled = torch.compile(getattr(functional, name), fullgraph=True, dynamic=True)
    check_function(compiled, name, inputs_for(name, 7, device=device))
    with torch.compiler.set_stance("fail_on_recompile"):
        check_function(compiled, name, inputs_for(name, 31, device=device))


def test_compile_a_net_and_a_chain(device):
    net, x = RBFNet(3, 5, 2, device=device), torch.rand(4, 3, device=device)
    oracle.assert_values(torch.compile(net, fullgraph=True, backend="aot_eager")(x), net(x))
    rbm, v0 = RBM(30, 4, device=device), make.ratings(5, 30, 0.5, device=device)
    results = []
    for gibbs in (rbm.gibbs, torch.compile(rbm.gibbs, fullgraph=True, backend="aot_eager")):
        torch.manual_seed(1)
        results.append([gibbs(v0, 2).vk, gibbs(v0, 2).vk])
    torch.testing.assert_close(*results, atol=0, rtol=0)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("make_layer", [lambda: RBF(3, 5), lambda: RBFNet(3, 5, 2, "matern52")])
def test_export_saves_and_trains(device, make_layer, strict):
    layer, x, file = make_layer().to(device), torch.rand(9, 3, device=device), io.BytesIO()
    shapes = ({0: torch.export.Dim("batch")},)
    torch.export.save(
        torch.export.export(layer, (x[:4],), dynamic_shapes=shapes, strict=strict), file
    )
    loaded = torch.export.load(file).module()
    oracle.assert_values(loaded(x), layer(x))
    found = [torch.autograd.grad(m(x).sum(), list(m.parameters())) for m in (loaded, layer)]
    torch.testing.assert_close(*found)


TRANSFORMS = {
    "vmap": func.vmap,
    "grad": lambda f: func.grad(lambda x: f(x).square().sum()),
    "jvp": lambda f: lambda x: func.jvp(f, (x,), (x.cos(),))[1],
    "hessian": lambda f: func.hessian(lambda x: f(x).sum()),
    "vmap of grad": lambda f: func.vmap(func.grad(lambda x: f(x).sum())),
}
BY_AUTOGRAD = {
    "vmap": lambda f, x: f(x),
    "grad": lambda f, x: torch.autograd.functional.jacobian(lambda x: f(x).square().sum(), x),
    "jvp": lambda f, x: torch.autograd.functional.jvp(f, x, x.cos())[1],
    "hessian": lambda f, x: torch.autograd.functional.hessian(lambda x: f(x).sum(), x),
    "vmap of grad": lambda f, x: torch.autograd.functional.jacobian(lambda x: f(x).sum(), x),
}


@fused_functions
@pytest.mark.parametrize("compiling", [False, True])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_torch_func(device, name, transform, compiling):
    x, *rest = inputs_for(name, device=device)
    transformed = TRANSFORMS[transform](lambda x: getattr(functional, name)(x, *rest))
    if compiling:
        transformed = torch.compile(transformed, fullgraph=True, backend="aot_eager")
    doubles = [tensor.double() for tensor in rest]
    want = BY_AUTOGRAD[transform](lambda x: getattr(reference, name)(x, *doubles), x.double())
    assert want.norm() > 0
    oracle.assert_gradient(transformed(x), want)


def test_vmap_over_an_ensemble(device):
    nets, x = [RBFNet(3, 5, 2, device=device) for _ in range(3)], torch.rand(4, 3, device=device)
    stacked, _ = func.stack_module_state(nets)
    out = func.vmap(lambda weights: func.functional_call(nets[0], weights, x))(stacked)
    oracle.assert_values(out, torch.stack([net(x) for net in nets]))


@fused_functions
@pytest.mark.parametrize("module", [functional, reference])
@pytest.mark.parametrize("compiling", [False, True])
def test_autocast_computes_in_float32(device, module, name, compiling):
    def run(x, *rest):
        with torch.autocast(device, torch.bfloat16):
            return getattr(module, name)(x.bfloat16(), *rest)

    x, *rest = inputs_for(name, device=device)
    x = x.bfloat16().float()
    run = torch.compile(run, fullgraph=True, backend="aot_eager") if compiling else run
    assert run(x, *rest).dtype == torch.float32
    grad = torch.randn_like(run(x, *rest))
    out, grads = oracle.with_gradients(run, [x, *rest], grad)
    want, want_grads = oracle.expected(name, [x, *rest], grad)
    oracle.assert_values(out, want)
    oracle.assert_gradient(grads[1], want_grads[1])


@fused_functions
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(device, name, reentrant):
    inputs = [t.requires_grad_() for t in inputs_for(name, device=device)]
    out = checkpoint(getattr(functional, name), *inputs, use_reentrant=reentrant)
    out.sum().backward()
    for leaf, want in zip(
        inputs, oracle.expected(name, inputs, torch.ones_like(out))[1], strict=True
    ):
        oracle.assert_gradient(leaf.grad, want)


def test_the_meta_device():
    net = RBFNet(3, 5, 2, device="meta")
    net(torch.empty(7, 4, 3, device="meta")).sum().backward()
    assert net.rbf.centers.grad.shape == (5, 3)
    assert net.rbf(torch.empty(7, 3, device="meta")).shape == (7, 5)
    assert RBM(6, 3, device="meta").gibbs(torch.empty(4, 6, device="meta")).phk.shape == (4, 3)
    net.to_empty(device="cpu").rbf.reset_parameters()
    assert net.rbf(torch.rand(7, 3)).isfinite().all()


def test_inference_mode_and_editing_the_output(device):
    inputs = [t.requires_grad_() for t in inputs_for("rbf", device=device)]
    check_function(lambda *given: functional.rbf(*given).mul_(2).div_(2), "rbf", inputs)
    with torch.inference_mode():
        oracle.assert_values(functional.rbf(*inputs), reference.rbf(*inputs))


def test_compile_with_a_callable_kernel(device):
    inputs, grad = inputs_for("rbf", device=device), torch.randn(6, 5)
    compiled = torch.compile(functional.rbf, fullgraph=True, backend="aot_eager")
    got, want = (
        oracle.with_gradients(f, inputs, grad, kernel=torch.log1p)
        for f in (compiled, reference.rbf)
    )
    torch.testing.assert_close(got, want)


def jit_traced(layer, x):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no torch.jit.trace")
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(layer, x), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("trace", [jit_traced, lambda layer, _: torch.fx.symbolic_trace(layer)])
@pytest.mark.parametrize("sizes", [(3, 5), (3, 5, 2), (200, 90, 2)])
def test_a_traced_layer_takes_other_batches(device, trace, sizes):
    layer = (RBF if len(sizes) == 2 else RBFNet)(*sizes, device=device)
    traced = trace(layer, torch.rand(80, sizes[0], device=device))
    x = torch.rand(7, sizes[0], device=device)
    got, want = (oracle.with_gradients(f, [x], torch.ones(7, sizes[-1])) for f in (traced, layer))
    torch.testing.assert_close(got, want)
