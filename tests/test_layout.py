"""Each part of the package imports only from the parts below it."""

import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "shallow_ext"
ORDER = re.findall(
    r"^\| `(\w+)(?:/|\.py)` \|", (PACKAGE.parent / "docs/architecture.md").read_text(), re.MULTILINE
)
PARTS = sorted({path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("[!_]*.py")})


@pytest.mark.parametrize("part", PARTS)
def test_imports_go_down_the_table_in_the_docs(part):
    allowed = {"_C", *ORDER[: ORDER.index(part.removesuffix(".py")) + 1]}
    for path in (PACKAGE / part).rglob("*.py") if "." not in part else [PACKAGE / part]:
        text = path.read_text("utf-8")
        used = re.findall(r"^\s*(?:from|import) shallow_ext\.(\w+)", text, re.MULTILINE)
        for names in re.findall(r"^\s*from shallow_ext import (.+)", text, re.MULTILINE):
            used += [name for name in names.split(", ") if name in ORDER or part != "cli"]
        assert set(used) <= allowed, path
