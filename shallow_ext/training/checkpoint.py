"""The trainer's state between epochs, on disk."""

import hashlib
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import torch

from shallow_ext.files import storage
from shallow_ext.files.atomic import PathLike, check_writable, remove_stale_drafts
from shallow_ext.layers.rbm import RBM
from shallow_ext.ratings import Ratings
from shallow_ext.training.group import ProcessGroup
from shallow_ext.training.recipe import Recipe

_KIND = "checkpoint"


def digest(tables: list[Ratings]) -> bytes:
    state = hashlib.sha256()
    for table in tables:
        for tensor in (table.offsets, table.items, table.values.float()):
            state.update(tensor.cpu().contiguous().numpy().data)
    return state.digest()


def describe(rbm: RBM) -> str:
    sources = "" if rbm.stores_its_weights() else f", from {', '.join(rbm.state_dict())}"
    return f"{rbm.extra_repr()}, {rbm.W.dtype}{sources}"


def _fingerprint(tables: list[Ratings], group: ProcessGroup) -> str:
    own = torch.tensor(list(digest(tables)), dtype=torch.uint8, device=tables[0].device)
    return bytes(group.join([own])[0].tolist()).hex()


class Checkpoint:
    """Only the first rank touches the file, so the ranks need no shared disk."""

    def __init__(
        self, path: PathLike, rbm: RBM, tables: list[Ratings], group: ProcessGroup
    ) -> None:
        self.path, self._group = path, group
        # What must match for a run to continue exactly.
        self._run: dict[str, Any] = {
            "RBM": describe(rbm),
            "number of processes": group.size,
            "data": _fingerprint(tables, group),
        }
        self.saved = self._read()

    def _read(self) -> storage.Saved | None:
        """What an earlier run left, if anything."""
        found: Any = None
        if self._group.rank == 0:
            try:
                check_writable(self.path)
                remove_stale_drafts(self.path)
                found = storage.load(self.path, _KIND) if Path(self.path).exists() else None
            except (OSError, ValueError) as error:
                found = error  # raised on every rank, or the others would wait for ever
        found = self._group.from_rank(0, found)
        if isinstance(found, Exception):
            raise found
        return found

    def held_settings(self) -> dict[str, Any]:
        """The earlier run's, for what the caller leaves to the defaults."""
        held = self.saved.settings if self.saved else {}
        return {f.name: held[f.name] for f in fields(Recipe) if held.get(f.name) is not None}

    def settle(self, recipe: Recipe, seed: int | None, may_lengthen: bool) -> None:
        """Refuses an earlier run that differs. A seed of None accepts that run's."""
        self._run = asdict(recipe) | self._run
        del self._run["biases_from_data"]  # which concerns only the start
        expected = self._run | ({} if seed is None else {"seed": seed})
        if may_lengthen or not recipe.anneal:
            del expected["epochs"]
        for name, value in expected.items():
            if self.saved and (held := self.saved.settings.get(name)) != value:
                change = "" if name == "data" else f" ({held}, not {value})"
                raise ValueError(
                    f"the checkpoint {self.path} comes from a run with other {name}{change}; "
                    "match it, or name another file"
                )

    def write(self, settings: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
        if self._group.rank == 0:
            storage.save(self.path, storage.Saved(_KIND, self._run | settings, tensors))
