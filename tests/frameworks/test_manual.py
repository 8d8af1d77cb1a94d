"""Holds the tables of docs/frameworks.md to what the tests run."""

import json

from tests.frameworks import test_scenarios
from tests.frameworks.frameworks import FRAMEWORKS
from tests.support.programs import ROOT

PAGE = ROOT / "docs/frameworks.md"


def recipe_rows():
    for each in FRAMEWORKS.values():
        link = f"[{each.title}](../tests/frameworks/agents/{each.program})"
        yes = "" if "approval" in each.cannot else f"`{json.dumps(each.approves(1))}`"
        yield f"| {link} | `{each.reads}` | {each.after_stop} | {yes} |"


def scenario_rows():
    for name, test in vars(test_scenarios).items():
        if name.startswith("test_"):
            title, _, outcome = test.__doc__.partition(": ")
            key = name.removeprefix("test_")
            unable = ", ".join(each.title for each in FRAMEWORKS.values() if key in each.cannot)
            passes = f"All but {unable}" if unable else "All"
            yield f"| {title} | {outcome[0].upper()}{outcome[1:-1]} | {passes} |"


def table_under(heading):
    section = PAGE.read_text().partition(f"\n## {heading}\n")[2]
    return section.partition("---|\n")[2].partition("\n\n")[0].splitlines()


def test_the_table_of_recipes():
    assert table_under("Recipes") == list(recipe_rows())


def test_the_table_of_scenarios():
    assert table_under("Scenarios") == list(scenario_rows())


def test_each_exception_has_its_reason():
    for each in FRAMEWORKS.values():
        for reason in each.cannot.values():
            assert f"- {each.title}: {reason}." in PAGE.read_text()
