import csv
import json

import pandas as pd
import pytest

import rewardlab as rl
from tests.helpers import rollout, scored

SCORES = scored(
    (rollout("007", "a", ["=SUM(A1)", "b"]), [1 / 3, -1e-12]),
    (rollout("007", "b"), [2]),
    (rollout("007", "human", reference=True), [5]),
)


def test_parquet_and_json_lines_are_exact(tmp_path):
    expected = SCORES.turns.assign(discounted_return=[1 / 3 - 0.5e-12, -1e-12, 2, 5]).to_dict("records")
    assert (
        pd.read_parquet(rl.export_returns(SCORES, tmp_path / "r.parquet", gamma=0.5)).to_dict("records")
        == expected
    )
    lines = rl.export_returns(SCORES, tmp_path / "r.jsonl", gamma=0.5).read_text().splitlines()
    assert list(map(json.loads, lines)) == expected


def test_a_csv_runs_no_formula_and_keeps_its_numbers(tmp_path):
    rows = list(csv.DictReader(rl.export_returns(SCORES, tmp_path / "r.csv").read_text().splitlines()))
    assert rows[0]["response"] == "'=SUM(A1)"
    assert [float(row["reward"]) for row in rows] == SCORES.turns["reward"].tolist()


def test_a_reference_is_in_nobodys_baseline():
    assert rl.advantages(SCORES)["advantage"].tolist() == pytest.approx([1 / 3 - 2, 0, 2 - 1 / 3, 5 - 7 / 6])


def test_a_refused_export_leaves_the_old_file(tmp_path):
    before = rl.export_returns(SCORES, tmp_path / "r.csv").read_bytes()
    with pytest.raises(rl.InputError, match="gamma"):
        rl.export_returns(SCORES, tmp_path / "r.csv", gamma=2)
    with pytest.raises(rl.InputError, match="parquet, csv, jsonl, trl, caspi"):
        rl.export_returns(SCORES, tmp_path / "r.txt")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize(
    ("name", "given"), [("fn_Gs_10_0.0_resp_soft.json", {"with_advantages": True}), ("a.csv", {"lam": 0.5})]
)
def test_a_keyword_that_can_have_no_effect_is_refused(oracle, tmp_path, name, given):
    with pytest.raises(rl.InputError, match="with_advantages"):
        rl.export_returns(oracle, tmp_path / name, **given)
