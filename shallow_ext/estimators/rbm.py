"""scikit-learn's BernoulliRBM on the fused kernels."""

import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse
import torch
from sklearn import neural_network
from sklearn.utils import assert_all_finite, check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Generator, Tensor

from shallow_ext import functional
from shallow_ext._core.ambient import isolated
from shallow_ext.estimators.arrays import as_tensor, generator_from, unmasked
from shallow_ext.layers.likelihood import hidden_logits
from shallow_ext.optim.contrastive import ContrastiveOptimizer

_FLOATS = (np.float64, np.float32)


class BernoulliRBM(neural_network.BernoulliRBM):
    """scikit-learn's class, with its parameters, attributes and learning rule, on the CPU.

    The random numbers differ, so a fit is as good as scikit-learn's but not the same. Unlike
    there, a short batch weighs no more than its rows.
    """

    @isolated
    def fit(self, X: Any, y: Any = None) -> "BernoulliRBM":
        self._validate_params()
        X = self._checked(X, reset=True)
        generator = generator_from(self._start(X))
        for iteration in range(1, self.n_iter + 1):
            started = time.perf_counter()
            self._learn(self._batches(X), min(self.batch_size, X.shape[0]), generator)
            if self.verbose:
                seconds, score = time.perf_counter() - started, self.score_samples(X).mean()
                figures = f"pseudo-likelihood = {score:.2f}, time = {seconds:.2f}s"
                print(f"[BernoulliRBM] Iteration {iteration}, {figures}")
        return self

    @isolated
    def partial_fit(self, X: Any, y: Any = None) -> "BernoulliRBM":
        first = not hasattr(self, "components_")
        if first:
            self._validate_params()
        X = self._checked(X, reset=first)
        if first:
            self.random_state_ = self._start(X)
        self._learn([self._dense(X)], X.shape[0], self._next_generator())
        return self

    @isolated
    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = self._checked(X)
        if scipy.sparse.issparse(X):
            return self._mean_hiddens(X)
        dtype = np.result_type(X, self.components_)
        v, by_item, a = (
            as_tensor(np.asarray(array, dtype))
            for array in (X, self.components_.T, self.intercept_hidden_)
        )
        return hidden_logits(v, by_item.t(), a, None, None, None, None).sigmoid_().numpy()

    @isolated
    def gibbs(self, v: Any) -> np.ndarray:
        check_is_fitted(self)
        assert_all_finite(v := unmasked(v), input_name="v")
        generator = self._next_generator()
        drawn = functional.gibbs(
            self._dense(v), *self._weights(), missing_as=None, generator=generator
        )
        return drawn.vk.bool().numpy()

    def score_samples(self, X: Any) -> np.ndarray:
        return super().score_samples(unmasked(X))

    def _checked(self, X: Any, reset: bool = False) -> Any:
        return validate_data(self, unmasked(X), accept_sparse="csr", dtype=_FLOATS, reset=reset)

    def _start(self, X: Any) -> np.random.RandomState:
        random, hidden = check_random_state(self.random_state), self.n_components
        self.components_ = random.normal(0, 0.01, (X.shape[1], hidden)).astype(X.dtype).T
        self._n_features_out = hidden
        self.intercept_hidden_ = np.zeros(hidden, X.dtype)
        self.intercept_visible_ = np.zeros(X.shape[1], X.dtype)
        self.h_samples_ = np.zeros((self.batch_size, hidden), X.dtype)
        return random

    def _next_generator(self) -> Generator:
        if not hasattr(self, "random_state_"):
            self.random_state_ = check_random_state(self.random_state)
        return generator_from(self.random_state_)

    def _weights(self) -> tuple[Tensor, Tensor, Tensor]:
        """Views of the attributes, unless those are read-only."""
        return (
            as_tensor(self.components_.T).t(),
            as_tensor(self.intercept_hidden_),
            as_tensor(self.intercept_visible_),
        )

    def _dense(self, v: Any) -> Tensor:
        return as_tensor(
            np.asarray(v.toarray() if scipy.sparse.issparse(v) else v, self.components_.dtype)
        )

    def _batches(self, X: Any) -> Iterable[Tensor]:
        if isinstance(X, np.ndarray) and X.flags.c_contiguous and X.flags.writeable:
            return self._dense(X).split(self.batch_size)
        return (self._dense(X[rows]) for rows in gen_batches(X.shape[0], self.batch_size))

    def _learn(self, batches: Iterable[Tensor], full: int, generator: Generator) -> None:
        """Persistent contrastive divergence, a step for each batch of up to `full` rows."""
        (W, a, b), h = self._weights(), self._dense(self.h_samples_)
        optimizer, chains = ContrastiveOptimizer([W, a, b], missing_as=None), len(h)
        for data in batches:
            fantasies = functional.sample_v(h, W, b, generator=generator)[1]
            both, rows = torch.cat([data, fantasies]), len(data)
            chances, drawn = functional.sample_h(both, W, a, missing_as=None, generator=generator)
            positive, negative = chances[:rows], chances[rows:]
            if rows != chains:  # one against each row; scikit-learn sets all against a few
                chosen = torch.arange(rows) % chains
                fantasies, negative = fantasies[chosen], negative[chosen]
            optimizer.step(data, fantasies, positive, negative, self.learning_rate / full)
            h = drawn[rows:]
        self.components_, self.h_samples_ = W.numpy(), h.numpy()
        self.intercept_hidden_, self.intercept_visible_ = a.numpy(), b.numpy()
        if not np.isfinite(self.intercept_hidden_).all():
            raise FloatingPointError("training diverged; scale X to [0, 1] or lower learning_rate")
