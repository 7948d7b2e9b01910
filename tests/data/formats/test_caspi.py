import json

import pandas as pd
import pytest

import rewardlab as rl
from rewardlab.reward.neural.inputs import Style, turn_texts
from tests.helpers import SHARED, needs_data


def write_caspi(folder, dialogues=6, turns=11):
    """Two sets of reports, with rollouts of all dialogues but the last."""
    log = [
        {
            "turn_num": t,
            "user": f"user {t}",
            "resp": f"human {t}",
            "sys_act": "[hotel] [inform] phone",
            "constraint": "[hotel] name red lion stars 4",
            "turn_domain": "[hotel]",
        }
        for t in range(turns)
    ]
    goal = {"hotel": {"info": {"stars": "4"}, "reqt": ["phone"]}}
    (folder / "data_for_damd.json").write_text(
        json.dumps({f"d{i}": {"goal": goal, "log": log} for i in range(dialogues)})
    )
    said = {
        str(t): {"resp_gen": f"policy {t}", "aspn_gen": "[general] [bye]"}
        for t in sorted(range(turns), key=str)
    }
    cell = json.dumps({str(turns): {"resp": "", "resp_gen": "", "aspn": "", "aspn_gen": ""}} | said)
    for k, metric in ((2, "soft"), (10, "hard")):
        for fold in range(2):
            rows = [
                (f"d{i}", epoch / 2, 1.0, 20.0 + k, cell)
                for epoch in range(2)
                for i in range(fold, dialogues - 1, 2)
            ]
            table = pd.DataFrame(rows, columns=["dial_id", "success", "match", "bleu", "rollout"])
            table.to_csv(folder / f"reward_report_{k}_{metric}_{fold}_dp.csv")
    return folder


def test_reports_load_in_turn_order_without_the_surplus_turn(tmp_path):
    corpus = rl.load_corpus(write_caspi(tmp_path), caspi_k=10)
    human, _, late = corpus["d1"].rollouts
    assert [turn.response for turn in late.turns] == [f"policy {t}" for t in range(11)]
    assert late.metrics == {"success": 0.5, "match": 1, "bleu": 30}
    assert human.is_reference
    assert human.turns[0].state == {"hotel": {"name": "red lion", "stars": "4"}}
    with pytest.raises(rl.InputError, match="caspi_k=2, caspi_metric='soft'"):
        rl.load_corpus(tmp_path)


def test_returns_cover_every_human_turn_under_the_name_that_caspi_splits(tmp_path):
    corpus = rl.load_corpus(write_caspi(tmp_path), caspi_metric="soft")
    scores = rl.score(lambda one: [1.0 if one.is_reference else 9.0] * 11, corpus)
    path = rl.export_returns(scores, tmp_path, gamma=1, format="caspi")
    assert path.name == "fn_Gs_2_1.0_resp_soft.json"
    assert json.loads(path.read_text()) == {
        f"d{i}": {str(t): {"G": 11 - t, "gamma": 1} for t in range(11)} for i in range(6)
    }


def test_a_model_of_acts_ignores_the_response_and_names_its_file_so(tmp_path):
    corpus = rl.load_corpus(write_caspi(tmp_path, turns=2), caspi_k=2)
    model = rl.train(corpus, preset="rewardnet-2023", encoder="scratch", action="act", max_epochs=1)
    human = corpus.rollouts[0]
    same, reworded, other = model.rewards(
        [human, human.with_turn(0, response="x"), human.with_turn(0, act="[bye]")]
    )
    assert same[0] == reworded[0] != other[0]
    assert (
        rl.export_returns(model.score(corpus), tmp_path, gamma=0, format="caspi").name
        == "fn_Gs_2_0.0_act_soft.json"
    )


@needs_data
def test_the_real_corpus_gives_the_published_state():
    corpus = rl.load_corpus(SHARED / "caspi")
    raw = json.loads((SHARED / "caspi/data_for_damd.json").read_text())
    states = [text.state for one in corpus.rollouts for text in turn_texts(one, Style("published"))]
    assert states == [turn["cons_delex"] for dialogue in raw.values() for turn in dialogue["log"]]
