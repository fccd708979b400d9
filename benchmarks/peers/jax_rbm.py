"""The dense Gibbs chain under `jax.jit`."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch shares the GPU

import jax
import jax.numpy as jnp
from torch import Tensor

_product = partial(jnp.matmul, precision="highest")


def _draw(key: jax.Array, probabilities: jax.Array) -> jax.Array:
    return (jax.random.uniform(key, probabilities.shape) < probabilities).astype(jnp.float32)


@partial(jax.jit, static_argnames=("k", "masked"))
def _chain(
    key: jax.Array, v0: jax.Array, W: jax.Array, a: jax.Array, b: jax.Array, k: int, masked: bool
) -> tuple[jax.Array, ...]:
    keys = jax.random.split(key, 2 * k + 1)
    ph0 = phk = jax.nn.sigmoid(_product(v0, W.T) + a)
    for step in range(k):
        h = _draw(keys[2 * step], phk)
        vk = _draw(keys[2 * step + 1], jax.nn.sigmoid(_product(h, W) + b))
        vk = jnp.where(v0 < 0, v0, vk) if masked else vk
        phk = jax.nn.sigmoid(_product(vk, W.T) + a)
    return vk, ph0, phk, keys[-1]


@partial(jax.jit, static_argnames=("kind", "k"))
def _loop(
    key: jax.Array,
    v0: jax.Array,
    W: jax.Array,
    a: jax.Array,
    b: jax.Array,
    *log_sigma: jax.Array,
    kind: str,
    k: int,
) -> tuple[jax.Array, ...]:
    flat, sigma = W.reshape(len(W), -1), jnp.exp(*log_sigma) if log_sigma else 1

    def hidden(v: jax.Array) -> jax.Array:
        inputs = (
            jax.nn.one_hot(v, W.shape[2]).reshape(len(v), -1)
            if kind == "categorical"
            else v / sigma**2
        )
        return jax.nn.sigmoid(_product(inputs, flat.T) + a)

    def step(v: jax.Array, keys: jax.Array) -> tuple[jax.Array, None]:
        fields = _product(_draw(keys[0], hidden(v)), flat).reshape(len(v), *W.shape[1:]) + b
        if kind == "binary":
            return _draw(keys[1], jax.nn.sigmoid(fields)), None
        if kind == "gaussian":
            return fields + sigma * jax.random.normal(keys[1], v.shape), None
        sums = jnp.exp(fields).cumsum(2)
        goals = jax.random.uniform(keys[1], v.shape)[..., None] * sums[..., -1:]
        return (sums[..., :-1] <= goals).sum(2, dtype=v.dtype), None

    keys = jax.random.split(key, (k + 1, 2))
    return jax.lax.scan(step, v0, keys[:k])[0], hidden(v0), keys[k, 0]


def _runner(chain: Callable[..., Any], tensors: list[Tensor], **options: Any) -> Callable[[], Any]:
    """Its inputs are already JAX's."""
    arrays = [jnp.from_dlpack(tensor.contiguous()) for tensor in tensors]
    key = jax.random.key(0, impl="rbg" if tensors[0].is_cuda else "threefry2x32")  # the quicker

    def run() -> tuple[jax.Array, ...]:
        nonlocal key
        *found, key = chain(key, *arrays, **options)
        return tuple(found)

    return run


def dense(v0: Tensor, W: Tensor, a: Tensor, b: Tensor, k: int, masked: bool) -> Callable[[], Any]:
    return _runner(_chain, [v0, W, a, b], k=k, masked=masked)


def looped(kind: str, v0: Tensor, weights: list[Tensor], k: int) -> Callable[[], Any]:
    """For any kind of unit, with nothing missing."""
    return _runner(_loop, [v0, *weights], kind=kind, k=k)
