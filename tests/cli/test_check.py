"""`rewardlab check --against` passes no broken build."""

import io
import sys

import pytest

from rewardlab.cli.commands import main
from tests.helpers import logged, write_lines


def status(tmp_path, old, new, metric="reward"):
    paths = [
        write_lines(tmp_path / f"{name}.jsonl", [logged(n, [], **{metric: x}) for n, x in enumerate(values)])
        for name, values in (("old", old), ("new", new))
    ]
    return main(["check", str(paths[1]), "--against", str(paths[0])])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([1] * 5, [0] * 5, 1),
        ([1] * 5, [1] * 4 + [0], 1),  # the test could never have rejected
        ([1] * 5 + [0] * 30, [0] * 35, 1),
        ([1] * 6, [1] + [0] * 5, 1),
        ([1] * 5, [1] * 5, 0),
        ([1, 0, 1], [1, 1, 1], 0),
        ([1] * 30, [1] * 29 + [0], 0),
        ([0.95] * 50, [0.55] * 50, 1),
        ([0.95] * 4, [0.55] * 4, 1),
        ([0.55] * 50, [0.95] * 50, 0),
        ([0.9, 0.8] * 25, [0.8, 0.9] * 24 + [0.8, 0.8], 0),
    ],
)
def test_a_fall_fails_unless_the_test_can_excuse_it(tmp_path, old, new, expected):
    assert status(tmp_path, old, new) == expected


def test_a_fall_in_the_score_is_named(tmp_path, capsys):
    status(tmp_path, [0.95] * 50, [0.55] * 50)
    printed = capsys.readouterr().out
    assert "this run is worse than the earlier run" in printed
    assert "mean score: 0.95 to 0.55" in printed


def test_an_emoji_reaches_a_pipe_that_cannot_encode_it(tmp_path, monkeypatch):
    logs = write_lines(tmp_path / "logs.jsonl", [logged(n, [], n % 2, request=f"🙏 {n}") for n in range(4)])
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    assert main(["inspect", str(logs)]) == 0
    pipe.seek(0)
    assert r"\U0001f64f" in pipe.read()
