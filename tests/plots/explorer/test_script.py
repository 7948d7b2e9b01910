"""The script's pure functions, in the Node.js that Playwright brings."""

import json
import subprocess
from pathlib import Path

import playwright
import pytest

from tests.helpers import ROOT

LOGIC = (ROOT / "rewardlab" / "plots" / "templates" / "script" / "logic.js").read_text(encoding="utf-8")
NODE = next((Path(playwright.__file__).parent / "driver").glob("node*"))
RUNS = {n: {"task": f"t{n}", "passed": n == 0, "facets": {"source": ["ab"[n // 3]]}} for n in range(4)}
BARS = [{"share": 0.67, "runs": {1: None, 3: None}}, {"share": 0.1, "runs": {9: None}}]
RECORD = '{"id": 12345678901234567890123, "note": "a, [b]: c", "items": [1.0, {}], "more": {"x": null}}'


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("foldsOf([0, 0, 0, 0, 0, 0, 0])", []),
        ("foldsOf([1, 1, 1, 1, 0, 1, 1, 1, 1, 1])", [[6, 9]]),
        ("returnsOf([1, 0, 4], 0.5)", [2, 2, 4]),
        (
            "listedRuns([0, 1, 2, 3], runs, {filters: {source: 'a'}, query: 'X \"y z\"'}, null, "
            "(i) => ['x', i ? 'y z' : 'z y'])",
            [1, 2],
        ),
        ("sharesOf(bars, runs, 'a').map((bar) => bar.share)", [0.5]),
        ("passRate(runs, 'a')", "a: 33% of 3 runs passed. 2 failed."),
        (f"indentedJson({RECORD!r})", json.dumps(json.loads(RECORD), indent=2)),
    ],
)
def test_by_hand(expression, expected):
    script = (
        f"{LOGIC}\nconst [runs, "
        f"bars] = {json.dumps([RUNS, BARS])};\nconsole.log(JSON.stringify({expression}))"
    )
    assert (
        json.loads(subprocess.run([NODE], input=script.encode(), capture_output=True, check=True).stdout)
        == expected
    )
