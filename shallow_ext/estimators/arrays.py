"""From NumPy's arrays and seeds to torch's."""

from typing import Any

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch import Generator, Tensor


def as_tensor(array: np.ndarray, device: Any = None) -> Tensor:
    """Shares the array's memory where torch allows that."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return tensor if device is None else tensor.to(device)


def unmasked(array: Any) -> Any:
    """With NaN for the masked entries. scikit-learn would use the values that they hide."""
    if not (isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array)):
        return array
    return np.ma.filled(array.astype(float if array.dtype.kind in "iufb" else object), np.nan)


def generator_from(random_state: Any, device: Any = "cpu") -> Generator:
    return Generator(device).manual_seed(int(check_random_state(random_state).randint(2**31 - 1)))
