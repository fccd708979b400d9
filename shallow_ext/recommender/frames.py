"""From what users pass to a DataFrame with the columns user, item and perhaps rating or count."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import scipy.sparse

from shallow_ext.columns.notation import simplified
from shallow_ext.columns.roles import NAMES, by_name


def frame_of(
    data: Any, roles: tuple[str, ...] = ("user", "item", "rating"), implicit: bool = False
) -> pd.DataFrame:
    """With `implicit`, no column is taken for the rating unless it is named as one."""
    if scipy.sparse.issparse(data) and data.ndim == 2:
        entries = data.tocsr(copy=True)
        entries.sum_duplicates()  # which is what they mean to SciPy
        entries = entries.tocoo()
        data = pd.DataFrame({"user": entries.row, "item": entries.col, "rating": entries.data})
    if not isinstance(data, pd.DataFrame):
        raise TypeError(
            f"the ratings are a {type(data).__name__}, but must be a pandas DataFrame, or a SciPy "
            "sparse matrix of users × items"
        )
    names = list(data.columns)
    given = {role: names.index(role) for role in roles if names.count(role) == 1}
    places = by_name(names, roles, given, lambda p: not data.iloc[:, p].is_unique, implicit)
    columns = {}
    for role, place in places.items():
        if place is None:
            advice = "; if there are no ratings, pass implicit=True" * (role == "rating")
            raise ValueError(
                f"the frame has columns {names[:30]}, but needs one each of {list(roles)}; a "
                f"matrix of users × items must be a SciPy sparse matrix{advice}"
            )
        columns[role] = column = data.iloc[:, place]
        if role in ("user", "item") and (missing := column.isna()).any():
            raise ValueError(f"the {role} is missing in row {missing.idxmax()}")
    return pd.DataFrame(
        {role: column.array for role, column in columns.items()}, data.index, copy=False
    )


def is_several(ids: Any) -> bool:
    return bool(pd.api.types.is_list_like(ids) and getattr(ids, "ndim", 1))


def id_list(name: str, ids: Any) -> list[Any]:
    """From one id, or any collection of them."""
    if isinstance(ids, Mapping) or getattr(ids, "ndim", 1) > 1:
        raise TypeError(f"{name} is a {type(ids).__name__}, but must be an id or a list of ids")
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    ids = list(ids) if is_several(ids) else [ids]
    for label in ids:
        if not pd.api.types.is_scalar(label):
            raise TypeError(
                f"{name} holds a {type(label).__name__}, but ids are numbers or strings"
            )
    return ids


def one_users_frame(ratings: Any, implicit: bool) -> pd.DataFrame:
    """From item to rating or, for implicit feedback, just the items."""
    if isinstance(ratings, pd.DataFrame):
        return frame_of(ratings, ("item", "rating"), implicit)
    listed = isinstance(ratings, pd.Series) and simplified(ratings.name) in NAMES["item"]
    if isinstance(ratings, Mapping | pd.Series) and not listed:
        ratings = pd.Series(ratings)
        return pd.DataFrame({"item": ratings.index, "rating": ratings.array}, ratings.index)
    if implicit and pd.api.types.is_list_like(ratings):
        return pd.DataFrame(
            {"item": ratings.tolist() if hasattr(ratings, "tolist") else list(ratings)}
        )
    raise TypeError(
        f"ratings is a {type(ratings).__name__} that does not map items to ratings, as "
        "{50: 5, 172: 4} does"
    )
