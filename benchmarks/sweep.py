"""Random shapes, to find the cliffs that the fixed cases miss. `--seed` picks them."""

import math
import random
from collections.abc import Iterator
from functools import partial

import torch

from benchmarks import forms, gibbs, rbf
from benchmarks.harness import OURS, Case
from benchmarks.peers import rbf as peers
from shallow_ext import functional

_DTYPES = [torch.float32] * 4 + [torch.float64, torch.bfloat16, torch.float16]
_EXTREMES = [
    (1, 50_000, 3),
    (1, 2000, 300),
    (300_000, 1, 2),
    (20_000, 1, 200),
    (200_000, 3, 10),
    (30, 40, 20_000),
]


def _size(draw: random.Random, most: float) -> int:
    return round(math.exp(draw.uniform(0, math.log(most))))


def _rbf_case(device: str, draw: random.Random, sizes: tuple[int, ...], plain: bool) -> Case:
    """The peers always compute the Gaussian, which none of our kernels is cheaper than in torch."""
    given, kernel, quirks = rbf.inputs(device, *sizes), "gaussian", []
    if not plain:
        kernel, dtype = draw.choice(functional.KERNELS), draw.choice(_DTYPES)
        given, quirks = [t.to(dtype) for t in given], [kernel, str(dtype).removeprefix("torch.")]
        if draw.random() < 0.25:
            given[0], quirks = given[0].t().contiguous().t(), [*quirks, "strided"]
        if draw.random() < 0.25:
            given[2], quirks = given[2] / 12, [*quirks, "narrow widths"]
    elements = math.prod(sizes[:3])
    functions = peers.networks(elements) if len(sizes) == 4 else peers.layers(elements)
    functions = {name: f for name, f in functions.items() if name != "PyKeOps"}
    if elements > 1e7:
        functions.pop("textbook", None)
    if given[0].element_size() == 2:
        functions.pop("cdist")  # it has no 16-bit kernels
    case = rbf.case(sizes, given, draw.random() < 0.5, functions, kernel=kernel)
    case.shape, case.error = ", ".join([case.shape, *quirks]), None
    return case


def _form_case(device: str, draw: random.Random) -> Case:
    reduction = draw.choice(["sum", "softmax", "logsumexp"])
    widths = draw.choice(["center", "feature", "full"])
    items = draw.choice(
        [0, 0, _size(draw, 1000)] if reduction != "sum" or widths != "center" else [99]
    )
    sizes = (10**9,)
    while max(items, 1) * math.prod(sizes[:2]) > 8e6 or max(items, 1) * math.prod(sizes[:3]) > 2e8:
        features = _size(draw, 4 if widths == "full" else 400)
        sizes = (_size(draw, 2e5), _size(draw, 2e4), features, _size(draw, 30))
    sizes = sizes[: 3 if reduction == "logsumexp" else draw.choice([3, 4])]
    found = forms.case(device, forms.Form(sizes, reduction, widths, items, draw.random() < 0.6))
    found.runners.pop("PyKeOps", None)  # it compiles for a minute at each shape
    return found


def cases(device: str) -> Iterator[Case]:
    draw = random.Random(torch.initial_seed())
    for sizes in _EXTREMES:
        yield _rbf_case(device, draw, sizes, plain=True)
    for number in range(30):
        sizes = (10**9,)
        while math.prod(sizes[:2]) > 8e6 or math.prod(sizes[:3]) > 5e8:
            sizes = (_size(draw, 2e5), _size(draw, 2e4), _size(draw, 1000), _size(draw, 100))
        yield _rbf_case(device, draw, sizes[: 3 + number % 2], plain=False)
    for sizes in [(3000, 500, 3), (500, 500, 300)]:
        x, centers, _ = rbf.inputs(device, *sizes)
        functions = {OURS: functional.squared_distances, "product": peers.product_squares}
        yield Case(
            "squared_distances",
            "N {}, K {}, D {}".format(*sizes),
            {n: partial(f, x, centers) for n, f in functions.items()},
        )
    for _ in range(20):
        share = min(10 ** draw.uniform(-3, 0.5), 1)
        sizes = _size(draw, 1000), 10 * _size(draw, 1000), _size(draw, 2000)
        yield gibbs.case(
            device,
            *sizes,
            share,
            draw.choice([1, 1, 3, 10]),
            compressed=share < 0.3 and draw.random() < 0.5,
        )
    for _ in range(24):
        yield _form_case(device, draw)
