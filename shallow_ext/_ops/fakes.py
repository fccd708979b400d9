"""The operators' output shapes, for torch.compile, torch.export and the meta device."""

from typing import Any

import torch
from torch import Tensor

from shallow_ext._core.checks import check_output_layer, check_pairs
from shallow_ext._core.library import ops
from shallow_ext._ops.unfused import reference_kernel
from shallow_ext.reference.radial import check_kernel

# Autograd passes these by, and attaches no graph. Draws, copies and updates have no derivative,
# and the others are differentiated in Python.
_library = torch.library.Library("shallow_ext", "IMPL")
_UPDATES = ("catch_up", "contrastive_update", "dense_update", "add_gram", "copy_transposed")
_BACKWARD = (
    "rbf_backward",
    "rbf_batch_backward",
    "rbf_directional",
    "rbf_linear_backward",
    "rbf_linear_directional",
    "squared_distances_backward",
    "hidden_logits_backward",
)
_DRAWS = ("gibbs", "sample_hidden", "sample_visible", "unit_chain")
for _name in ("hidden_logits", *_DRAWS, *_UPDATES, *_BACKWARD):
    _library.impl(_name, torch.library.fallthrough_kernel, "Autograd")


def _per_row(like: Tensor, columns: int, offsets: Tensor | None = None) -> Tensor:
    leading = like.shape[:-1] if offsets is None else (offsets.shape[0] - 1,)
    return like.new_empty((*leading, columns))


def _gradients(wanted: int, *inputs: Any) -> tuple[Tensor, ...]:
    shapes = (t.shape if t is not None and wanted >> bit & 1 else 0 for bit, t in enumerate(inputs))
    return tuple(inputs[0].new_empty(shape) for shape in shapes)


def _rbf(x: Tensor, centers: Tensor, sigmas: Tensor | None = None, *rest: Any) -> Tensor:
    check_pairs(x, centers, sigmas)
    for kernel in rest[:1]:
        check_kernel(reference_kernel(kernel))
    return _per_row(x, centers.shape[0])


def _rbf_linear(
    x: Tensor, centers: Tensor, sigmas: Tensor, weight: Tensor, bias: Tensor | None, kernel: str
) -> Tensor:
    check_pairs(x, centers, sigmas)
    check_kernel(kernel)
    check_output_layer(x, centers, weight, bias)
    return _per_row(x, weight.shape[0])


def _rbf_batch(x: Tensor, centers: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    weight, reduction = rest[2], rest[-1]
    columns = 1 if reduction == "logsumexp" else (centers if weight is None else weight).shape[1]
    per_row = x.shape[0], 0 if reduction == "sum" else x.shape[1]
    return _per_row(x, columns), x.new_empty(per_row), x.new_empty(per_row)


def _hidden_pair(v: Tensor, offsets: Tensor | None, _: Any, W: Tensor, *rest: Any) -> Any:
    return _per_row(v, W.shape[0], offsets), _per_row(v, W.shape[0], offsets)


def _unit_chain(v: Tensor, offsets: Any, items: Any, h: Any, W: Tensor, *rest: Any) -> Any:
    ph0 = _per_row(v, W.shape[0], offsets) if h is None else v.new_empty(0)
    return v.new_empty(v.shape), ph0, *_hidden_pair(v, offsets, items, W)


_FAKES: dict[Any, Any] = {
    ops.rbf: _rbf,
    ops.squared_distances: _rbf,
    ops.rbf_linear: _rbf_linear,
    ops.rbf_batch: _rbf_batch,
    ops.rbf_batch_backward: lambda *args: _gradients(args[-1], *args[4:9]),
    ops.rbf_backward: lambda *args: _gradients(args[-1], *args[1:4]),
    ops.rbf_directional: lambda *args: _gradients(args[-1], *args[1:4], args[0]),
    ops.rbf_linear_directional: lambda *args: _gradients(args[-1], *args[1:5], args[0]),
    ops.squared_distances_backward: lambda *args: _gradients(args[-1], *args[1:3]),
    ops.rbf_linear_backward: lambda *args: _gradients(args[-1], *args[1:5]),
    ops.gibbs: lambda v, *rest: (v.new_empty(v.shape), *_hidden_pair(v, *rest)),
    ops.unit_chain: _unit_chain,
    ops.sample_hidden: _hidden_pair,
    ops.hidden_logits: lambda *args: _hidden_pair(*args)[0],
    ops.hidden_logits_backward: lambda _, v, W, *rest: (
        W.new_empty(W.shape),
        W.new_empty(len(W)),
    ),
    ops.sample_visible: lambda h, W, *_: (_per_row(h, W.shape[1]), _per_row(h, W.shape[1])),
    **{getattr(ops, name): lambda *_: None for name in _UPDATES},
}
for _operator, _fake in _FAKES.items():
    torch.library.register_fake(_operator.default, _fake)
