"""The README and the tutorial are run as a reader would run them, and the manual's links lead somewhere."""

import ast
import graphlib
import re

import pytest
from harness import ROOT, succeed

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def shape(text):
    """Without what differs from run to run: pids, users, ages and the widths of columns."""
    return [re.sub(r"(holds|waits) +\d+ +\S+ +[\d:]+", r"\1", line).split() for line in text.splitlines()]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_code_blocks_give_the_output_that_is_shown(world, page):
    """A block marked `sh` installs or tests the package, which other tests do."""
    blocks = re.findall(r"```(bash|python)\n(.*?)```\n(?:```text\n(.*?)```)?", (ROOT / page).read_text(), re.DOTALL)
    assert len(blocks) >= 3
    for language, code, shown in blocks:
        with open("output", "w") as output:
            succeed(world.start(language, "-c", code, stdout=output))
        assert shape((world.folder / "output").read_text()) == shape(shown), code


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()


def test_imports_have_no_circle():
    """Not even one behind TYPE_CHECKING, or inside a function."""
    files = {path.relative_to(ROOT).with_suffix("").parts: path for path in (ROOT / "fifopool").rglob("*.py")}
    graph = {module: set() for module in files}
    for module, path in files.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = (*module[: -node.level], *(node.module.split(".") if node.module else ()))
                graph[module] |= {base, *((*base, alias.name) for alias in node.names)} & files.keys()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(files)
