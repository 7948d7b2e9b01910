"""`rewardlab score`."""

from random import Random

import pandas as pd
import pytest

import rewardlab as rl
from rewardlab.cli.commands import main
from rewardlab.files.writing import locked
from tests.helpers import refunds, without_outcomes, write_lines


def test_a_folder_that_is_being_scored_into_is_refused(trace_model, tmp_path, capsys):
    trace_model.save(tmp_path / "model")
    command = [
        "score",
        str(tmp_path / "model"),
        str(write_lines(tmp_path / "a.jsonl", refunds(3))),
        "--out",
        str(tmp_path / "out"),
    ]
    with locked(tmp_path / "out", "scoring"):
        assert main(command) == 2
    assert "Another process" in capsys.readouterr().err


@pytest.mark.parametrize("is_learnable", [True, False])
def test_scoring_leads_with_the_verdict_from_training(is_learnable, tmp_path, capsys):
    coin = Random(0)
    records = [one if is_learnable else one | {"success": coin.random() < 0.5} for one in refunds()]
    rl.train(rl.load_corpus(records), quiet=True).save(tmp_path / "model")
    logs = write_lines(tmp_path / "new.jsonl", without_outcomes(refunds(5, 100)))
    assert main(["score", str(tmp_path / "model"), str(logs), "--out", str(tmp_path / "out")]) == 0
    assert capsys.readouterr().out.startswith(
        f"This model's probability of passing is {'trusted' if is_learnable else 'not trusted'}."
    )
    assert ("is a guess" in (tmp_path / "out" / "report.html").read_text()) != is_learnable


def test_a_score_says_what_lowered_each_probability(tmp_path, capsys):
    rl.train(rl.load_corpus(refunds()), quiet=True).save(tmp_path / "model")
    logs = write_lines(tmp_path / "new.jsonl", [one | {"success": None} for one in refunds(5, 100)])
    assert main(["score", str(tmp_path / "model"), str(logs), "--out", str(tmp_path / "out")]) == 0
    assert "100%  Predicted: `refund`: `id`" in capsys.readouterr().out
    blamed = pd.read_csv(tmp_path / "out" / "blame.csv")
    assert (len(blamed), set(blamed["turn"]), set(blamed["basis"])) == (10, {1}, {"prediction"})
    assert rl.blame(rl.Scores.load(tmp_path / "out"))["reason"].str.startswith("a prediction").all()
