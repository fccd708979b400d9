"""Printing results, for people or for scripts."""

import json
import math
import sys
from typing import Any

import pandas as pd
from tqdm import tqdm


def _plain(value: Any) -> Any:
    """As JSON can hold it: tables as lists of rows, and null for NaN."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Console:
    """Text goes out as it comes. With `as_json`, one object of the results goes out at the end."""

    def __init__(self, as_json: bool = False, silent: bool = False) -> None:
        self._as_json, self.silent = as_json, silent
        self._results: dict[str, Any] = {}

    def say(self, text: str = "", **results: Any) -> None:
        self.record(**results)
        if not (self._as_json or self.silent):
            tqdm.write(text, sys.stdout)

    def record(self, **results: Any) -> None:
        self._results |= results

    def table(self, name: str, frame: pd.DataFrame, digits: int = 4) -> None:
        self.record(**{name: frame})
        if not self._as_json:
            text = frame.to_string(
                index=False,
                na_rep="",
                float_format=lambda value: (
                    f"{value:.{digits}{'f' if abs(value) >= 1e-3 or value == 0 else 'e'}}"
                ),
            )
            self.say(text if len(frame) else f"(no {name})")

    def finish(self) -> None:
        if self._as_json and not self.silent:
            print(json.dumps(_plain(self._results), allow_nan=False))
