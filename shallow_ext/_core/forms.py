"""The shapes that the RBF functions take, and how they line up as a batch."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

from torch import Tensor

from shallow_ext._core.checks import check_floating, check_last_axis, check_like, check_tensors
from shallow_ext._core.precision import widened

_Shape = tuple[int, ...]


class Batch(NamedTuple):
    """In float32 or float64, and each expanded to all B items."""

    x: Tensor  # (B, N, D)
    centers: Tensor  # (B, K, D)
    sigmas: Tensor  # (B, K), (B, K, D) or (B, K, D, D)
    log_weights: Tensor | None  # (B, K)
    weight: Tensor | None  # (B, C, K)
    bias: Tensor | None  # (B, 1, C)


def is_plain(centers: Tensor, sigmas: Any) -> bool:
    """Whether there is one set of centres, with a width for each."""
    return centers.dim() == 2 and isinstance(sigmas, Tensor) and sigmas.shape == centers.shape[:1]


def _check_among(name: str, tensor: Tensor, x: Tensor, shapes: Sequence[_Shape]) -> None:
    check_tensors(**{name: tensor})
    check_like(name, tensor, "x", x)
    if not any(tensor.dim() == len(shape) and tensor.shape == shape for shape in shapes):
        *others, last = dict.fromkeys(map(str, shapes))
        allowed = f"{', '.join(others)} or {last}" if others else last
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but must be {allowed}")


def _widths(sigmas: Any, x: Tensor, centers: Tensor, leading: Sequence[_Shape]) -> Tensor:
    """(B or 1, K or 1), and then an axis for each of the features' own."""
    if isinstance(sigmas, Real):
        return widened(x.new_empty(0)).new_full((1, 1), float(sigmas))
    count, features = centers.shape[-2:]
    forms = [(1,), (count,), (1, features), (count, features), (count, features, features)]
    shapes = [(), (1,), *(items + form for items in leading or [()] for form in forms)]
    _check_among("sigmas", sigmas, x, shapes)
    if sigmas.dim() < (2 if leading else 1):
        return sigmas.reshape(1, 1)
    return sigmas if leading else sigmas[None]


def _expanded(tensor: Tensor, *shape: int) -> Tensor:
    """Autograd sums over a new axis even of size 1, unless that comes from `unsqueeze`."""
    tensor = widened(tensor) if tensor.dim() == len(shape) else widened(tensor).unsqueeze(0)
    return tensor if tensor.shape == shape else tensor.expand(shape)


def as_batch(
    x: Tensor,
    centers: Tensor,
    sigmas: Any,
    log_weights: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
) -> Batch:
    check_tensors(x=x, centers=centers)
    check_floating("x", x)
    check_like("centers", centers, "x", x)
    if centers.dim() not in (2, 3):
        raise ValueError(
            f"centers has shape {tuple(centers.shape)}, but must be (centres, features) or "
            "(items, centres, features)"
        )
    count, features = centers.shape[-2:]
    if features == 0:
        raise ValueError("centers has no features, but needs at least one")
    check_last_axis("x", x.shape, features, "features, as centers does")
    items, leading = (len(centers), [(len(centers),), (1,)]) if centers.dim() == 3 else (1, [])
    if leading and (x.dim() != 3 or len(x) != items):
        raise ValueError(
            f"x has shape {tuple(x.shape)}, but must be ({items}, rows, {features}) to go with "
            "a batch of centers"
        )

    def per_item(name: str, tensor: Tensor | None, *shape: int) -> Any:
        if tensor is None:
            return None
        _check_among(name, tensor, x, [shape, *(first + shape for first in leading)])
        return _expanded(tensor, items, *shape)

    widths = _widths(sigmas, x, centers, leading)
    outputs = 0
    if weight is not None:
        check_tensors(weight=weight)
        outputs = weight.shape[-2] if weight.dim() > 1 else 1
    return Batch(
        widened(x if leading else x.reshape(1, -1, features)),
        _expanded(centers, items, count, features),
        _expanded(widths, items, count, *widths.shape[2:]),
        per_item("log_weights", log_weights, count),
        per_item("weight", weight, outputs, count),
        None if bias is None else per_item("bias", bias, outputs)[:, None],
    )
