"""The docs say what the code does."""

import ast
import re
from dataclasses import asdict

import pytest

import rewardlab as rl
from benchmarks.tables import with_tables
from rewardlab import policy, replies
from rewardlab.managers.learning import Recipe
from rewardlab.reward.kinds import KINDS
from rewardlab.reward.options import config_class
from rewardlab.runs.parameters import NOTEBOOKS, defaults_of
from tests.helpers import ROOT

REFERENCE = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
PAGES = [ROOT / "README.md", ROOT / "figures" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    ("page", "defaults"),
    [
        ("reference", lambda: [config_class(kind)() for kind in KINDS]),
        ("policies", policy.make_settings),
        ("replies", replies.make_settings),
        ("simulator", Recipe),
    ],
)
def test_a_page_gives_every_setting_with_its_default(page, defaults):
    table = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8").partition("| Default | Meaning |")[2]
    rows = re.findall(r"^\| `(\w+)` \| `([^`]+)` \|", table, re.MULTILINE)
    every = defaults() if page == "reference" else [defaults()]
    expected = {name: value for one in every for name, value in asdict(one).items()}
    assert {name: ast.literal_eval(default) for name, default in rows} == expected


def test_the_reference_names_every_public_name_and_notebook_parameter():
    assert [name for name in rl.__all__ if not re.search(rf"[`.]{name}[`.]", REFERENCE)] == []
    for path in NOTEBOOKS.glob("*.ipynb"):
        row = re.search(rf"^\| `{path.stem}` \|.*\|(.*)\|$", REFERENCE, re.MULTILINE)[1]
        assert {"data", "out", *re.findall(r"\w+", row)} == set(defaults_of(path))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_tables_are_those_that_the_benchmarks_wrote(page):
    assert with_tables(text := page.read_text(encoding="utf-8")) == text
