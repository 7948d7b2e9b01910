"""Input at a limit is read, and input past it is refused with its place."""

import gzip
import json
import zipfile

import pandas as pd
import pytest

import rewardlab as rl
from rewardlab.files import limits
from tests.helpers import ROOT, write_lines

GOOD = {"dialogue_id": "a", "turns": [{"response": "hi"}]}


def test_the_docs_state_each_limit():
    page = (ROOT / "docs" / "formats.md").read_text(encoding="utf-8")
    for stated in (
        f"{limits.MAX_LINE_LENGTH:,} characters",
        f"{limits.MAX_DEPTH} levels",
        f"{limits.MAX_TURNS:,} turns",
        f"{limits.MAX_UNPACKED_BYTES // 2**30} GiB",
    ):
        assert stated in page


def test_a_line(tmp_path):
    def with_a_line_of(size):
        long = json.dumps(GOOD).ljust(size)
        (tmp_path / "a.jsonl").write_text(f"{json.dumps(GOOD)}\n{long}\n{json.dumps(GOOD)}")
        return rl.load_corpus(tmp_path / "a.jsonl")

    assert len(with_a_line_of(limits.MAX_LINE_LENGTH).rollouts) == 3
    with pytest.raises(rl.InputError, match=r"a\.jsonl, line 2 has more than 67,108,864"):
        with_a_line_of(limits.MAX_LINE_LENGTH + 1)


@pytest.mark.parametrize("depth", [100, 101, 100_000])
def test_nesting(tmp_path, depth):
    goal = '{"a":' * (depth - 1) + '"b"' + "}" * (depth - 1)
    (tmp_path / "a.jsonl").write_text(f'\n{json.dumps(GOOD)[:-1]}, "goal": {goal}}}')
    if depth == limits.MAX_DEPTH:
        assert rl.load_corpus(tmp_path / "a.jsonl").rollouts[0].goal == json.loads(goal)
    else:
        with pytest.raises(rl.InputError, match=r"a\.jsonl, line 2 is nested more than 100"):
            rl.load_corpus(tmp_path / "a.jsonl")


def test_a_dataframe_that_holds_itself():
    goal = {}
    goal["a"] = goal
    with pytest.raises(rl.InputError, match="DataFrame row 0 is nested"):
        rl.load_corpus(pd.DataFrame([GOOD | {"goal": goal}]))


def test_turns(tmp_path):
    most = GOOD | {"turns": GOOD["turns"] * limits.MAX_TURNS}
    assert len(rl.load_corpus(write_lines(tmp_path / "a.jsonl", [most])).rollouts[0].turns) == 10_000
    with pytest.raises(rl.InputError, match="line 1: this rollout has 10,001 turns"):
        rl.load_corpus(
            write_lines(tmp_path / "a.jsonl", [most | {"turns": [*most["turns"], *GOOD["turns"]]}])
        )


def test_a_gzip_bomb(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b" " * 2**24) * 129)
    with pytest.raises(rl.InputError, match=r"a\.jsonl\.gz unpacks to more than"):
        rl.load_corpus(tmp_path / "a.jsonl.gz")


def test_other_archives(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 50_000)
    table = pd.DataFrame({"dialogue_id": "a", "response": [str(i) * 30_000 for i in range(3)]})
    table.to_excel(tmp_path / "a.xlsx", index=False)
    table.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "multiwoz" / "db").mkdir(parents=True)
    with zipfile.ZipFile(tmp_path / "multiwoz" / "test.json.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("test.json", "{}".ljust(60_000))
    for name in ("a.xlsx", "a.parquet", "multiwoz"):
        with pytest.raises(rl.InputError, match="unpacks to more than 50,000"):
            rl.load_corpus(tmp_path / name)
