"""Random problems in each form of the RBF functions."""

import torch

WIDTHS = ["center", "feature", "full"]
# The function's name, and whether it is normalised.
RESULTS = {
    "values": ("rbf", False),
    "layer": ("rbf_linear", False),
    "normalized values": ("rbf", True),
    "normalized layer": ("rbf_linear", True),
    "logsumexp": ("rbf_logsumexp", True),
}


def sigmas_for(widths, items, centers, features):
    """Of either sign, and such that most values are far from 0 and from 1."""
    shape = (*items, centers, *([] if widths == "center" else [features]))
    sigmas = (torch.rand(shape) + 1) * features**0.5 * (torch.randint(2, shape) * 2 - 1)
    if widths != "full":
        return sigmas
    return sigmas.diag_embed() + 0.3 * torch.randn(*shape, features)


def problem(result, widths, sizes, items=(), *, device="cpu", dtype=torch.float32):
    """Arguments by name. `sizes` is (N, K, D, C), and `items` is () or (B,)."""
    rows, centers, features, outputs = sizes
    name, normalized = RESULTS[result]
    tensors = {
        "x": torch.randn(*items, rows, features),
        "centers": torch.randn(*items, centers, features),
        "sigmas": sigmas_for(widths, items, centers, features),
    }
    if name == "rbf_linear":
        weight = torch.randn(*items, outputs, centers) / (1 if normalized else centers**0.5)
        tensors |= {"weight": weight, "bias": torch.randn(*items, outputs)}
    if normalized:
        tensors["log_weights"] = torch.randn(*items, centers)
    return {name: tensor.to(device, dtype) for name, tensor in tensors.items()}


def call(module, result, tensors, kernel="gaussian"):
    name, normalized = RESULTS[result]
    options = {} if name == "rbf_logsumexp" else {"normalized": normalized}
    return getattr(module, name)(**tensors, kernel=kernel, **options)


def with_gradients(module, result, tensors, kernel="gaussian", wanted=None):
    """The result, and its gradients along a fixed direction in the `wanted` tensors, or all."""
    leaves = {
        name: tensor.detach().requires_grad_(wanted is None or name in wanted)
        for name, tensor in tensors.items()
    }
    out = call(module, result, leaves, kernel)
    direction = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
    out.backward(direction.to(out))
    return out.detach(), {name: t.grad for name, t in leaves.items() if t.requires_grad}


def doubled(tensors):
    return {name: tensor.cpu().double() for name, tensor in tensors.items()}
