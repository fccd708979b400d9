"""The argument structs of csrc/common/, filled in from tensors. Outputs start as NaN."""

import re

import torch
from emulation.build import CSRC

RADIALS = re.findall(r"\bX\((\w+)\)", (CSRC / "common/rbf/radial.h").read_text("utf-8"))
REDUCTIONS = ("sum", "softmax", "logsumexp")
STORAGE = {torch.float32: 0, torch.float64: 0, torch.float16: 1, torch.bfloat16: 2}
HIDDEN_DRAW, CHAIN = 1, 2  # ChainGoal
KEY = 0x0123456789ABCDEF


def poisoned(shape, dtype, wanted=True):
    return torch.full(shape, torch.nan, dtype=dtype) if wanted else None


def _packed(*tensors):
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


def _strided(grad):
    last = sum((size - 1) * step for size, step in zip(grad.shape, grad.stride(), strict=True))
    return grad.as_strided((last + 1,), (1,)), *grad.stride()


def pairs(x, centers, sigmas, kernel, distances=None):
    arrays = _packed(x, centers, sigmas, distances)
    return len(x), *centers.shape, *arrays, RADIALS.index(kernel), 0, 0


def _gradients(inputs, wanted):
    return [
        None if tensor is None else poisoned(tensor.shape, tensor.dtype, wanted >> bit & 1)
        for bit, tensor in enumerate(inputs)
    ]


def rbf(gpu, x, centers, sigmas, kernel="gaussian", distances=None, storage=None):
    out = poisoned((len(x), len(centers)), storage or x.dtype)
    inputs = pairs(x, centers, sigmas, kernel, distances)
    gpu.call("RbfForward", x.dtype, *inputs, out, STORAGE[out.dtype])
    return out


def rbf_backward(gpu, grad, x, centers, sigmas, kernel="gaussian", distances=None, wanted=7):
    grads = _gradients((x, centers, sigmas), wanted)
    strided = *_strided(grad), STORAGE[grad.dtype]
    inputs = pairs(x, centers, sigmas, kernel, distances)
    gpu.call("RbfBackward", x.dtype, *inputs, *strided, *grads)
    return grads


def rbf_linear(gpu, x, centers, sigmas, weight, bias=None, kernel="gaussian"):
    out = poisoned((len(x), len(weight)), x.dtype)
    inputs = pairs(x, centers, sigmas, kernel)
    gpu.call("RbfLinearForward", x.dtype, *inputs, len(weight), *_packed(weight, bias), out)
    return out


def rbf_linear_backward(gpu, grad, x, centers, sigmas, weight, kernel="gaussian", wanted=15):
    grads = _gradients((x, centers, sigmas, weight), wanted)
    inputs = pairs(x, centers, sigmas, kernel)
    gpu.call("RbfLinearBackward", x.dtype, *inputs, len(weight), *_packed(weight, grad), *grads)
    return grads


def _batch(gpu, x, centers, scales, log_weights, weight, kernel, reduction):
    sizes = *x.shape[:2], *centers.shape[1:]
    points = *_packed(x, centers, scales), None, RADIALS.index(kernel), scales.dim() - 2
    outputs = 0 if weight is None else weight.shape[1]
    rest = REDUCTIONS.index(reduction), *_packed(log_weights), outputs, *_packed(weight)
    return *sizes, *points, gpu.settings.skipping, *rest


def rbf_batch_forward(gpu, inputs, kernel, reduction, shape, bias=None):
    """The result, and each row's maximum and sum."""
    dtype = inputs[0].dtype
    found = poisoned(shape, dtype), *(poisoned(shape[:2], dtype, reduction != "sum") for _ in "ms")
    gpu.call("RbfBatchForward", dtype, *_batch(gpu, *inputs, kernel, reduction), *found, bias)
    return found


def rbf_batch(gpu, inputs, kernel, reduction, grad, wanted=31, bias=None):
    """The result, and its gradients in (x, centers, scales, log_weights, weight)."""
    batch = _batch(gpu, *inputs, kernel, reduction)
    out, *per_row = rbf_batch_forward(gpu, inputs, kernel, reduction, grad.shape, bias)
    grads = _gradients(inputs, wanted)
    gpu.call("RbfBatchBackward", grad.dtype, *batch, out, *per_row, *_strided(grad), *grads)
    return out, grads


def rbf_linear_directional(gpu, grad, inputs, tangents, kernel, wanted=31):
    """The gradients in `inputs`, which are (x, centers, sigmas, weight), and in `grad`."""
    batch = _batch(gpu, *inputs[:3], None, inputs[3], kernel, "sum")
    grads = _gradients((*inputs, grad), wanted)
    given = tangents[0].shape[2], *_packed(*tangents, grad)
    gpu.call("RbfLinearDirectional", grad.dtype, *batch, *given, *grads)
    return grads


def dense(v):
    return len(v), v.numel(), v.contiguous(), None, None


def compressed(v, first_offset=5):
    """The rated entries of a dense batch, as a slice from the middle of a larger table."""
    rated = ~(v < 0)
    offsets = torch.cat([torch.tensor([first_offset]), rated.sum(1)]).cumsum(0)
    items = rated.nonzero()[:, 1].int().contiguous()
    return len(v), len(items), v[rated], offsets, items


def _model(W, a=None, b=None, U=None):
    return _packed(W.T, a, b, None if U is None else U.T)


def chain(gpu, batch, W, a, b, steps, missing_as=-1.0, U=None, row_ids=None, key=KEY):
    """(vk, ph0, phk), or with no steps (ph0, h0). vk is laid out like the batch's values."""
    hidden, visible = W.shape
    ph0, second = (poisoned((batch[0], hidden), W.dtype) for _ in range(2))
    vk = poisoned(batch[2].shape, W.dtype)
    gpu.call(
        "Chain",
        W.dtype,
        *(visible, hidden, *batch, *_model(W, a, b if steps else None, U)),
        *(torch.tensor([key]), row_ids, steps, missing_as is not None, missing_as or 0.0, ph0),
        *((None, vk, second, CHAIN) if steps else (second, None, None, HIDDEN_DRAW)),
    )
    return (vk, ph0, second) if steps else (ph0, second)


def unit_chain(gpu, rbm, batch, steps, clamp=None, beta=None, h=None, a=None):
    """(vk, ph0, phk, hk). `a` is one row of biases for each row."""
    kind, dtype = ["binary", "gaussian", "categorical"].index(rbm.visible), rbm.W.dtype
    sigma = None if rbm.log_sigma is None else rbm.log_sigma.exp()
    model = rbm.W.flatten(1).T.contiguous(), *((rbm.a.data, 0) if a is None else (a, rbm.nh))
    hidden = [poisoned((batch[0], rbm.nh), dtype, wanted) for wanted in (h is None, True, True)]
    found = poisoned(batch[2].shape, dtype), *hidden
    gpu.call(
        "UnitChain",
        dtype,
        *(kind, rbm.nv, rbm.states or 1, rbm.nh, *batch, h, *model, rbm.b.data, sigma, clamp, beta),
        *(torch.tensor([KEY]), None, steps, batch[3] is None, *found),
    )
    return found


def draw_visible(gpu, h, W, b, row_ids=None):
    outputs = [poisoned((len(h), W.shape[1]), W.dtype) for _ in range(2)]
    noise = torch.tensor([KEY]), row_ids
    gpu.call("VisibleDraw", W.dtype, *W.T.shape, len(h), h, *_model(W, b=b), *noise, *outputs)
    return outputs


def optimizer(parameters, velocities=(), last_step=None, step=0, momentum=0.0, shrink=0.0):
    """`parameters` is [W, a, b] or [W, a, b, U], with W and U stored item by item."""
    arrays = [
        tensors[index].T if index < len(tensors) else None
        for tensors in (parameters, velocities)
        for index in range(4)
    ]
    return *parameters[0].T.shape, *arrays, last_step, step, momentum, shrink
