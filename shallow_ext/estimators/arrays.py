"""From NumPy's arrays and seeds to torch's."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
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
    """`random_state` means what it does in scikit-learn."""
    if isinstance(random_state, Integral):
        random_state = np.random.RandomState(int(random_state))
    elif random_state is None:
        random_state = np.random
    elif not (random_state is np.random or isinstance(random_state, np.random.RandomState)):
        raise ValueError(
            f"random_state is {random_state!r}, but must be None, an integer or a RandomState"
        )
    return Generator(device).manual_seed(int(random_state.randint(2**31 - 1)))
