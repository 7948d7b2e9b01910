import json

import pytest

import rewardlab as rl
from rewardlab.cli.execution import MAIN_JOB
from rewardlab.runs.parameters import NOTEBOOKS, defaults_of, typed

DEFAULTS = {"id": "", "flag": True, "sizes": [], "rate": None, "gamma": 0.9, "seed": 0, "grid": {}}


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("id", "007", "007"),
        ("flag", "false", False),
        ("sizes", "[2,3]", [2, 3]),
        ("sizes", "runs/a", ["runs/a"]),
        ("rate", "1e-4", 1e-4),
        ("rate", "null", None),
        ("gamma", "1", 1.0),
        ("grid", '{"loss": ["listnet"]}', {"loss": ["listnet"]}),
        ("grid", "{loss: [listnet, listmle]}", {"loss": ["listnet", "listmle"]}),
    ],
)
def test_text_becomes_the_defaults_kind(name, text, value):
    found = typed({name: text}, DEFAULTS)[name]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sed": "1"}, "Did you mean 'seed'"),
        ({"seed": "1.5"}, "whole number"),
        ({"flag": "2"}, "true or false"),
    ],
)
def test_a_wrong_parameter_is_refused(given, message):
    with pytest.raises(rl.InputError, match=message):
        typed(given, DEFAULTS)


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_are_committed_clean_with_literal_parameters(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    assert len({cell["id"] for cell in cells}) == len(cells)
    assert path.stem not in MAIN_JOB or {"data", "out"} <= set(defaults_of(path))
