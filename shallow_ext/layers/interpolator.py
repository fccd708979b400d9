"""SciPy's `RBFInterpolator`, on the fused kernels."""

import warnings
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from shallow_ext._core.checks import check_float64
from shallow_ext._core.tensors import blocks, tensor_from
from shallow_ext.layers.splines import KERNELS, Basis, Splines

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

    y: Tensor
    d: Tensor
    smoothing: Tensor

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
        for name, tensor in (("y", y), ("d", d), ("smoothing", smoothing)):
            if isinstance(tensor, nn.Parameter):
                setattr(self, name, tensor)
            else:  # a copy, unless it may yet be trained
                kept = tensor if tensor.requires_grad else tensor.to(y.device, copy=True)
                self.register_buffer(name, kept)
        self._tree: KDTree | None = None
        self._solved: Splines | None = None
        self.register_load_state_dict_post_hook(_prepare)
        _prepare(self)

    def _varies(self) -> bool:
        return self.y.requires_grad or self.d.requires_grad or self.smoothing.requires_grad

    def _data(self, device: torch.device) -> list[Tensor]:
        """The points, their values as real columns, and their smoothing."""
        d = torch.view_as_real(self.d.resolve_conj()) if self.d.is_complex() else self.d
        data = self.y, d.reshape(len(d), -1), self.smoothing.expand(len(d))
        return [tensor.to(device, torch.float64) for tensor in data]

    def _solve_all(self, device: torch.device) -> Splines:
        return self._basis.solve(*(tensor[None] for tensor in self._data(device)))

    def _from_neighbors(self, x: Tensor) -> Tensor:
        assert self.neighbors
        tree = self._tree or KDTree(self.y.detach().cpu().double().numpy())
        queries = x.detach().cpu().nan_to_num(0, 0, 0).numpy()
        nearest = tree.query(
            queries, [*range(1, self.neighbors + 1)], workers=torch.get_num_threads()
        )[1]
        nearest.sort(1)
        # Queries that have the same neighbours share a system.
        sets, owners = torch.from_numpy(nearest).to(x.device).unique(dim=0, return_inverse=True)
        owners, order = owners.sort(stable=True)
        data, parts = self._data(x.device), []
        size = self.neighbors + self._basis.monomial_count()
        for block in blocks(len(x), size * (size + data[1].shape[1]), _ENTRIES_AT_ONCE):
            used, places = owners[block].unique_consecutive(return_inverse=True)
            splines = self._basis.solve(*(tensor[sets[used]] for tensor in data))
            own = Splines(*(tensor[places] for tensor in splines))
            parts.append(self._basis.evaluate(own, x[order[block], None])[:, 0])
        return torch.cat(parts)[order.argsort()]

    def forward(self, x: Any) -> Any:
        queries = _given("x", x)
        if queries.dim() != 2 or queries.shape[1] != self.y.shape[1]:
            raise ValueError(
                f"x has shape {tuple(queries.shape)}, but must be (queries, {self.y.shape[1]})"
            )
        if not isinstance(x, Tensor):
            with torch.no_grad():
                return self.forward(queries.to(self.y.device)).cpu().numpy()
        dtype, queries = torch.promote_types(queries.dtype, self.d.dtype), queries.double()
        if len(queries) == 0:
            return queries.new_empty(0, *self.d.shape[1:], dtype=dtype)
        if self.neighbors:
            out = self._from_neighbors(queries)
        elif self._solved is None or self._varies():
            out = self._basis.evaluate(self._solve_all(queries.device), queries[None])[0]
        else:
            solved = Splines(*(tensor.to(queries.device) for tensor in self._solved))
            out = self._basis.evaluate(solved, queries[None])[0]
        if self.d.is_complex():
            out = torch.complex(out[:, ::2], out[:, 1::2])
        return out.reshape(len(out), *self.d.shape[1:]).to(dtype)

    def extra_repr(self) -> str:
        return (
            f"points={len(self.y)}, neighbors={self.neighbors}, kernel={self.kernel!r}, "
            f"epsilon={self.epsilon}, degree={self.degree}"
        )


def _prepare(module: RBFInterpolator, *_: Any) -> None:
    """Does once what every call would, unless the data may change. No dtype cast reaches it."""
    module._tree = module._solved = None
    if module.neighbors is None:
        # Outside inference mode, so that queries can have gradients later.
        with torch.inference_mode(False), torch.no_grad():
            solved = module._solve_all(module.y.device)
        module._solved = None if module._varies() else solved
    elif not module.y.requires_grad:
        module._tree = KDTree(module.y.cpu().double().numpy())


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
        if not tensor.isfinite().all():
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
