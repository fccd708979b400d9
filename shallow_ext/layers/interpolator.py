"""SciPy's `RBFInterpolator`, on the fused kernels."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from shallow_ext._core.checks import check_float64
from shallow_ext._core.library import is_plain_call, is_recording
from shallow_ext._core.tensors import blocks, tensor_from
from shallow_ext._ops.neighbors import nearest, nearest_in, tree_of
from shallow_ext.layers.splines import KERNELS, Basis, Splines, check_distinct

_MOST_POINTS = 50_000  # in one system, whose matrix then takes 20 GB
_ENTRIES_AT_ONCE = 2**21  # of the neighbourhoods' matrices


def _given(name: str, data: Any, may_be_complex: bool = False) -> Tensor:
    """A tensor keeps its graph."""
    if may_be_complex and not isinstance(data, Tensor) and np.iscomplexobj(data):
        return torch.complex(_given(name, np.real(data)), _given(name, np.imag(data)))
    if not isinstance(data, Tensor):
        return tensor_from(name, data).double()
    if data.is_complex() and not may_be_complex:
        raise TypeError(f"{name} has dtype {data.dtype}, but must hold real numbers")
    return data if data.is_floating_point() or data.is_complex() else data.double()


class RBFInterpolator(nn.Module):
    """Interpolates values `d` (P, ...) at points `y` (P, D). Call it on queries (Q, D).

    The arguments and results are those of `scipy.interpolate.RBFInterpolator`. Tensors in give
    tensors out, differentiable in `y`, `d`, `smoothing` and the queries. It solves in float64.
    """

    def __init__(
        self,
        y: Any,
        d: Any,
        neighbors: int | None = None,
        smoothing: Any = 0.0,
        kernel: str = "thin_plate_spline",
        epsilon: float | None = None,
        degree: int | None = None,
    ) -> None:
        super().__init__()
        y, d, smoothing = _given("y", y), _given("d", d, True), _given("smoothing", smoothing)
        _check_data(y, d, smoothing)
        self._basis = _basis(kernel, epsilon, degree, y.shape[1])
        self.kernel, self.epsilon, self.degree = self._basis[:3]
        if neighbors is not None and neighbors < 1:
            raise ValueError(f"neighbors is {neighbors}, but must be 1 or more, or None")
        self.neighbors = None if neighbors is None else min(int(neighbors), len(y))
        count, least = self.neighbors or len(y), self._basis.monomial_count()
        if count < least:
            raise ValueError(
                f"At least {least} data points are required when `degree` is {self.degree} and "
                f"the number of dimensions is {y.shape[1]}."
            )
        if count > _MOST_POINTS:
            raise ValueError(
                f"one system would hold {count:,} points, but at most {_MOST_POINTS:,} are "
                "accepted; pass neighbors=50 or so"
            )
        self._points, self._shape, self._dtype = len(y), d.shape[1:], d.dtype
        given = {"y": y, "d": d, "smoothing": smoothing}
        self._varies = not is_plain_call() or any(
            isinstance(tensor, nn.Parameter) or tensor.requires_grad for tensor in given.values()
        )
        self._tree: Any = None
        self.register_load_state_dict_post_hook(_forget_tree)
        # Outside inference mode, so that queries can have gradients later.
        with torch.inference_mode(False), torch.no_grad():
            kept = dict(zip(given, _columns(y, d, smoothing), strict=True))
            if self.neighbors is None and is_plain_call():
                check_distinct(kept["y"], kept["smoothing"])
                kept = self._basis.solve(*(tensor[None] for tensor in kept.values()))._asdict()
            if not self._varies:  # as bits, which no cast of the module rounds
                given = {name: tensor.clone().view(torch.int64) for name, tensor in kept.items()}
        self._names = list(given)
        for name, tensor in given.items():
            if isinstance(tensor, nn.Parameter):
                setattr(self, f"{name}_", tensor)
            else:
                self.register_buffer(f"{name}_", tensor)

    def _kept(self, device: torch.device) -> list[Tensor]:
        """As from `_columns`, or else the `Splines` through those if they cannot change."""
        tensors = [getattr(self, f"{name}_").to(device) for name in self._names]
        return _columns(*tensors) if self._varies else [t.view(torch.float64) for t in tensors]

    def _from_all(self, x: Tensor) -> Tensor:
        kept = self._kept(x.device)
        splines = self._basis.solve(*(t[None] for t in kept)) if self._varies else Splines(*kept)
        return self._basis.evaluate(splines, x[None])[0]

    def _from_neighbors(self, x: Tensor, count: int) -> Tensor:
        data, basis = self._kept(x.device), self._basis
        size = count + basis.monomial_count()
        width = size * (size + data[1].shape[1])
        if not is_plain_call():  # where no shape may depend on values
            sets = nearest(data[0].detach(), x.detach(), count)
            spans = [slice(None)] if is_recording() else blocks(len(x), width, _ENTRIES_AT_ONCE)
            solved = ((basis.solve(*(t[sets[span]] for t in data)), span) for span in spans)
            return torch.cat([basis.evaluate(own, x[span, None])[:, 0] for own, span in solved])
        if self._tree is None or self._varies:
            self._tree = tree_of(data[0])
        # Queries that have the same neighbours share a system.
        sets, owners = nearest_in(self._tree, x, count).unique(dim=0, return_inverse=True)
        (owners, order), parts = owners.sort(stable=True), []
        for block in blocks(len(x), width, _ENTRIES_AT_ONCE):
            used, places = owners[block].unique_consecutive(return_inverse=True)
            splines = basis.solve(*(tensor[sets[used]] for tensor in data))
            own = Splines(*(tensor[places] for tensor in splines))
            parts.append(basis.evaluate(own, x[order[block], None])[:, 0])
        return torch.cat(parts)[order.argsort()]

    def forward(self, x: Any) -> Any:
        queries, dimensions = _given("x", x), self._basis.dimensions
        if queries.dim() != 2 or queries.shape[1] != dimensions:
            raise ValueError(
                f"x has shape {tuple(queries.shape)}, but must be (queries, {dimensions})"
            )
        if not isinstance(x, Tensor):
            with torch.no_grad():
                device = getattr(self, f"{self._names[0]}_").device
                return self.forward(queries.to(device)).cpu().numpy()
        dtype, queries = torch.promote_types(queries.dtype, self._dtype), queries.double()
        if queries.shape[0] == 0:
            return queries.new_empty(0, *self._shape, dtype=dtype)
        count = self.neighbors
        out = self._from_neighbors(queries, count) if count else self._from_all(queries)
        if dtype.is_complex:
            out = torch.complex(out[:, ::2], out[:, 1::2])
        return out.reshape(out.shape[0], *self._shape).to(dtype)

    def extra_repr(self) -> str:
        return (
            f"points={self._points}, neighbors={self.neighbors}, kernel={self.kernel!r}, "
            f"epsilon={self.epsilon}, degree={self.degree}"
        )


def _forget_tree(module: RBFInterpolator, *_: Any) -> None:
    module._tree = None


def _columns(y: Tensor, d: Tensor, smoothing: Tensor) -> list[Tensor]:
    """The points, their values as real columns, and each one's smoothing."""
    d = torch.view_as_real(d.resolve_conj()) if d.is_complex() else d
    data = y, d.reshape(len(d), -1), smoothing.expand(len(d))
    return [tensor.to(y.device, torch.float64) for tensor in data]


def _check_data(y: Tensor, d: Tensor, smoothing: Tensor) -> None:
    if y.dim() != 2 or y.numel() == 0:
        raise ValueError(f"y has shape {tuple(y.shape)}, but must be (points, dimensions)")
    if d.shape[:1] != y.shape[:1]:
        raise ValueError(
            f"d has shape {tuple(d.shape)}, but its first axis must hold {len(y)} values"
        )
    if smoothing.shape not in ((), y.shape[:1]):
        raise ValueError(
            f"smoothing has shape {tuple(smoothing.shape)}, but must be a number or ({len(y)},)"
        )
    for name, tensor in (("y", y), ("smoothing", smoothing)):
        if is_plain_call() and not tensor.isfinite().all():
            raise ValueError(f"{name} holds NaN or infinity; drop those points")
    check_float64(y.device)


def _basis(kernel: str, epsilon: float | None, degree: int | None, dimensions: int) -> Basis:
    name = kernel.lower() if isinstance(kernel, str) else kernel
    if name not in KERNELS:
        raise ValueError(f"kernel is {kernel!r}, but must be one of {', '.join(KERNELS)}")
    spline = KERNELS[name]
    if epsilon is None and not spline.scale_invariant:
        raise ValueError(f"epsilon must be given for the kernel {name!r}")
    epsilon = 1.0 if epsilon is None else float(epsilon)
    if not 0 < abs(epsilon) < np.inf:
        raise ValueError(f"epsilon is {epsilon}, but must be finite and not 0")
    degree = max(spline.least_degree, 0) if degree is None else int(degree)
    if degree < -1:
        raise ValueError(f"degree is {degree}, but must be at least -1")
    if -1 < degree < spline.least_degree:
        warnings.warn(
            f"degree is {degree}, but below {spline.least_degree} the kernel {name!r} may have no "
            "unique solution, and smoothing may act oddly",
            stacklevel=3,
        )
    return Basis(name, epsilon, degree, dimensions)
