"""One small call of each kernel, for compute-sanitizer, under which the tests are too slow."""

import os
import sys

import torch

from benchmarks.rbf import inputs
from benchmarks.second_order import laplacian
from shallow_ext import RBM, Ratings, functional, train_rbm
from shallow_ext._core.library import use_kernels


def main(device: str) -> None:
    if not use_kernels(torch.ones(1, device=device)):
        sys.exit(f"there are no kernels for {device}")
    results = []
    for dtype in (torch.float32, torch.float64):
        for sizes in [
            (67, 35, 3, 1),
            (70, 68, 19, 37),
            (131, 70, 45, 5),
            (70, 66, 100, 2),
            (70, 66, 150, 2),
            (70, 66, 5, 40),
            (9, 7, 2051, 2),
        ]:
            given = [tensor.to(dtype).requires_grad_() for tensor in inputs(device, *sizes)]
            total = functional.rbf(*given[:3]).square().sum() + functional.rbf_linear(*given).sum()
            results += torch.autograd.grad(total, given)
        for sigmas in (torch.ones(2, 35), torch.ones(2, 35, 3), torch.eye(3).expand(2, 35, 3, 3)):
            given = [torch.randn(2, 67, 3), torch.randn(2, 35, 3), sigmas, torch.randn(2, 2, 35)]
            given = [tensor.to(device, dtype, copy=True).requires_grad_() for tensor in given]
            total = functional.rbf_logsumexp(*given[:3]).sum()
            for normalized in (False, True):
                total = total + functional.rbf(*given[:3], normalized=normalized).square().sum()
                total = total + functional.rbf_linear(*given, normalized=normalized).sum()
            results += torch.autograd.grad(total, given)
        for os.environ["SHALLOW_EXT_SKIP"] in ("1", "auto"):
            given = [tensor.to(dtype).requires_grad_() for tensor in inputs(device, 300, 270, 2, 2)]
            given[2] = given[2] / 30
            total = laplacian(functional.rbf_linear(*given), given[0]).sum()
            total = total + functional.rbf_linear(*given, normalized=True).sum()
            results += torch.autograd.grad(total + functional.rbf_linear(*given).sum(), given)
        for rows, items, hidden, share in [(9, 700, 33, 0.8), (5, 90, 1100, 0.3), (600, 70, 20, 1)]:
            v = torch.rand(rows, items).round().masked_fill(torch.rand(rows, items) > share, -1)
            v, rbm = (
                v.to(device, dtype),
                RBM(items, hidden, missing_as=0, device=device, dtype=dtype),
            )
            results += [*rbm.gibbs(v, 2), *rbm.sample_v(rbm.sample_h(v)[1])]
            results += functional.gibbs(v, *rbm.weights(), 2, missing_as=-0.3)
            train_rbm(rbm, v, epochs=1, batch_size=rows // 2, progress=False)
        for kind, states in [("binary", None), ("gaussian", None), ("categorical", 5)]:
            rbm = RBM(300, 270, visible=kind, states=states, device=device, dtype=dtype)
            v = torch.rand(3, 300).round().to(device, dtype)
            for batch in (v, Ratings.from_dense(v, kind)):
                results += rbm.gibbs(batch, 2, clamp=v[0] > 0, beta=0.5)[1:]
    if not all(result.isfinite().all() for result in results):
        sys.exit("a result is not finite")
    print(f"{len(results)} finite results")


if __name__ == "__main__":
    main(sys.argv[1])
