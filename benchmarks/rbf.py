"""The RBF cases."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.harness import OURS, REFERENCE, Case, in_graphs
from benchmarks.peers import rbf as peers
from shallow_ext import functional, reference

# (N, K, D), and the targets for training and for the forward pass alone. The odd ones are controls.
LAYERS = [
    ((4, 3, 2), 2, 2),
    ((4096, 512, 2), 4, 2),
    ((65536, 1024, 3), 8, 2),
    ((4096, 512, 16), 2, 2),
    ((4096, 512, 64), 1.5, 1.2),
    ((1024, 1024, 784), 1.2, 1.2),
    ((3001, 377, 27), 2, 2),
    ((1531, 709, 113), 1.5, 1.2),
]
NETWORKS = [((16384, 2048, 3, 1), 10), ((8192, 1024, 16, 26), 3), ((5003, 811, 101, 10), 1.5)]
# A GPU finishes most of those sooner than Python can ask for them, so it gets large ones too.
GPU_LAYERS = [
    ((4096, 512, 2), 2.5),
    ((4096, 512, 64), 2.5),
    ((65536, 1024, 3), 2.5),
    ((65536, 2048, 8), 2.5),
    ((65536, 2048, 16), 2.5),
    ((50021, 1531, 27), 2.5),
    ((65536, 2048, 64), 2.5),
    ((32768, 2048, 128), 2.5),
    ((1024, 1024, 784), 1.5),
    ((16384, 4096, 784), 1.5),
    ((9973, 3001, 301), 1.5),
    ((30, 40, 20000), 1),
]
GPU_NETWORKS = [
    ((16384, 2048, 3, 1), None),
    ((262144, 4096, 3, 1), 10),
    ((8192, 1024, 16, 26), 4),
    ((131072, 2048, 16, 26), 4),
    ((100003, 3001, 11, 3), 4),
    ((50021, 2003, 101, 10), None),
    ((20011, 2003, 784, 10), None),
]
# Up to this many pairs, a step on a GPU is mostly Python, so it is also timed in a CUDA graph.
_GRAPHED_PAIRS = 2**25
_CHECKED_ROWS = 64


def inputs(device: str, rows: int, centers: int, features: int, *outputs: int) -> list[Tensor]:
    sigmas = (0.5 + torch.rand(centers)) * max(1, features / 2) ** 0.5
    tensors = [torch.randn(rows, features), torch.randn(centers, features), sigmas]
    for count in outputs:
        tensors += [torch.randn(count, centers) / centers**0.5, torch.randn(count)]
    return [tensor.to(device) for tensor in tensors]


def trainer(function: peers.Layer, given: list[Tensor], grad: Tensor) -> Callable[[], Any]:
    leaves = [tensor.detach().requires_grad_() for tensor in given]

    def run() -> tuple[Tensor, ...]:
        out = function(*leaves)
        return out, *torch.autograd.grad(out, leaves, grad, allow_unused=True)

    return run


def case(
    sizes: tuple[int, ...],
    given: list[Tensor],
    training: bool,
    functions: dict[str, peers.Layer],
    target: float | None = None,
    kernel: str = "gaussian",
) -> Case:
    """`sizes` is (N, K, D) for `rbf`, and (N, K, D, C) for `rbf_linear`."""
    rows, centers, features, *outputs = sizes
    name = "rbf_linear" if outputs else "rbf"
    functions = {OURS: partial(getattr(functional, name), kernel=kernel), **functions}
    grad = given[0].new_empty(rows, *(outputs or [centers])).normal_()
    runners = {
        label: trainer(function, given, grad) if training else partial(function, *given)
        for label, function in functions.items()
    }
    doubles = [given[0][:_CHECKED_ROWS].double(), *(tensor.double() for tensor in given[1:])]
    want = trainer(
        partial(getattr(reference, name), kernel=kernel), doubles, grad[:_CHECKED_ROWS].double()
    )()

    def error(result: Any) -> float:
        """Over the first rows: the worst value's error, or the gradient's relative error."""
        got = [t.detach()[:_CHECKED_ROWS] for t in (result[:2] if training else [result])]
        errors = [(got[0] - want[0].detach()).abs().max()]
        errors += [(g - want[1]).norm() / want[1].norm() for g in got[1:]]
        return torch.stack(errors).max().item()

    return Case(
        f"{name} {'forward + backward' if training else 'forward'}",
        ", ".join(f"{letter} {size}" for letter, size in zip("NKDC", sizes, strict=False)),
        runners,
        error,
        target,
        flops=2 * rows * centers * (features + sum(outputs)) * (3 if training else 1),
        bytes=(sum(t.nbytes for t in given) + grad.nbytes) * (2 if training else 1),
    )


def _cases(device: str, sizes: tuple[int, ...], training: bool, target: float) -> Iterator[Case]:
    elements, is_network = sizes[0] * sizes[1] * sizes[2], len(sizes) == 4
    functions = (peers.networks if is_network else peers.layers)(elements)
    if elements <= 3e8:
        functions[REFERENCE] = reference.rbf_linear if is_network else reference.rbf
    yield (found := case(sizes, inputs(device, *sizes), training, functions, target))
    if device == "cuda" and sizes[0] * sizes[1] <= _GRAPHED_PAIRS and elements <= 1e9:
        yield in_graphs(found, "product", "compiled product", "compiled broadcast")


def layer_cases(device: str) -> Iterator[Case]:
    for training in (True,) if device == "cuda" else (True, False):
        for sizes, *targets in GPU_LAYERS if device == "cuda" else LAYERS:
            yield from _cases(device, sizes, training, targets[not training])


def network_cases(device: str) -> Iterator[Case]:
    for sizes, target in GPU_NETWORKS if device == "cuda" else NETWORKS:
        yield from _cases(device, sizes, True, target)


def kernel_cases(device: str) -> Iterator[Case]:
    """Each radial function beside our own Gaussian."""
    for sizes in [(4096, 512, 3), (8192, 1024, 3, 1)]:
        given = inputs(device, *sizes)
        gaussian = {"our gaussian": functional.rbf if len(sizes) == 3 else functional.rbf_linear}
        for kernel in functional.KERNELS[1:]:
            found = case(sizes, given, True, gaussian, kernel=kernel)
            found.work, found.error = f"{found.work}, {kernel}", None
            yield found
