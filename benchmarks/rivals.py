"""The recommender's rivals, each with the grid that it is tuned on."""

from functools import partial
from typing import Any

import implicit
import pandas as pd
import scipy.sparse
import surprise
import threadpoolctl
import torch
from torch import Tensor

from benchmarks.harness import seconds
from shallow_ext import Ratings
from shallow_ext.recommender.evaluation import HeldOut, Scores, auc
from shallow_ext.recommender.table import as_scipy
from shallow_ext.recommender.top import Scorer, top_items

SVD_GRID = {
    "n_factors": [20, 100],
    "n_epochs": [20, 50, 100],
    "lr_all": [0.005, 0.01],
    "reg_all": [0.02, 0.05, 0.1],
    "init_std_dev": [0.01, 0.1],
}
EASE_GRID = {"penalty": [30, 100, 200, 300, 500, 1000, 3000]}
ALS_GRID = {"factors": [16, 64], "regularization": [10, 30, 100, 300], "alpha": [3, 10, 30]}


def _likes(liked: Ratings) -> scipy.sparse.csr_matrix:
    return as_scipy(liked.where(liked.values > 0))


def _ranked(held: HeldOut, scorer: Scorer) -> Scores:
    """A user with no likes gets the most liked items, as from us."""
    popularity = torch.from_numpy(_likes(held.table.liked(held.table.stars)).getnnz(0)).float()

    def scores(rows: Ratings) -> Tensor:
        blank = torch.from_numpy(_likes(rows).getnnz(1) == 0)
        return torch.where(blank[:, None], popularity, scorer(rows))

    order = torch.arange(len(popularity))
    return held.ranking_scores(top_items(held.training_rows, held.k, order, scores, len(order))[0])


def ease(train: pd.DataFrame, held: HeldOut, penalty: float) -> Scores:
    """Steck's EASE (2019), which inverts the smaller of the two Gram matrices."""
    X = _likes(held.table.liked(held.table.stars))
    liked = torch.from_numpy(X.getnnz(0) > 0)
    X = X[:, liked.numpy()]
    by_user = X.shape[0] < X.shape[1]
    gram = torch.from_numpy((X @ X.T if by_user else X.T @ X).toarray())
    gram.diagonal().add_(penalty)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram)).numpy()
    if by_user:  # Woodbury's identity, less a diagonal that only touches what the user has seen
        solved = (X.T @ inverse).T
        weights = solved / (1 - X.multiply(solved).sum(0).A1)
    else:
        weights = -inverse / inverse.diagonal()

    def scores(rows: Ratings) -> Tensor:
        likes, found = _likes(rows)[:, liked.numpy()], torch.zeros(rows.shape)
        found[:, liked] = torch.from_numpy((likes @ X.T if by_user else likes) @ weights).float()
        return found

    return _ranked(held, scores)


def als(train: pd.DataFrame, held: HeldOut, **settings: Any) -> Scores:
    """Hu, Koren and Volinsky's (2008), from the `implicit` package."""
    with threadpoolctl.threadpool_limits(1, "blas"):  # as its docs ask
        model = implicit.als.AlternatingLeastSquares(**settings, random_state=0, use_gpu=False)
        model.fit(_likes(held.table.liked(held.table.stars)), show_progress=False)

        def scores(rows: Ratings) -> Tensor:
            users = model.recalculate_user(range(len(rows)), _likes(rows))
            return torch.from_numpy(users) @ torch.from_numpy(model.item_factors).t()

        return _ranked(held, scores)


def svd(train: pd.DataFrame, held: HeldOut, **settings: Any) -> Scores:
    """Surprise's, on stars. Its time leaves out preparing its input."""
    scale = train["rating"].min(), train["rating"].max()
    data = surprise.Dataset.load_from_df(train, surprise.Reader(rating_scale=scale))
    model = surprise.SVD(random_state=0, **settings)
    taken = seconds(partial(model.fit, data.build_full_trainset()), "cpu")
    pairs = zip(held.frame["user"], held.frame["item"], strict=True)
    guesses = torch.tensor([model.predict(*pair, clip=False).est for pair in pairs])
    scores = held.star_scores(guesses.clamp(*scale))
    return scores | {"auc": auc(held.liked, guesses), "fit seconds": taken}
