"""Returns that TRL's trainers take as they are."""

import json

import pytest
import torch
import transformers as hf
from datasets import load_dataset
from trl import KTOConfig, KTOTrainer, SFTConfig, SFTTrainer

import rewardlab as rl
from tests.cli.test_notebooks import run
from tests.export.test_trainers import TEMPLATE, WORDS
from tests.helpers import refunds, rollout, scored, tiny_tokenizer

SMALL = {"use_cpu": True, "bf16": False, "report_to": "none", "max_steps": 2, "save_strategy": "no"}


def test_the_rows_worked_by_hand(tmp_path):
    scores = scored(
        (rollout(name="a", responses=["one", "two"], goal="Be kind.", success=1), [1, 2]),
        (rollout(name="b", responses=["three"], goal="Be kind.", success=0), [3]),
    )
    path = rl.export_returns(scores, tmp_path / "turns.jsonl", format="trl", gamma=0.5)
    rows = list(map(json.loads, path.read_text().splitlines()))
    assert [(row["discounted_return"], row["advantage"], row["label"]) for row in rows] == [
        (2, -1, False),
        (2, 2, True),
        (3, 1, True),
    ]
    assert [message["content"] for message in rows[1]["prompt"]] == ["Be kind.", "", "one", ""]
    assert rows[1]["completion"] == [{"role": "assistant", "content": "two"}]


@pytest.fixture
def policy(tmp_path):
    tokenizer = tiny_tokenizer([WORDS], pad_token="<pad>", chat_template=TEMPLATE)
    shape = hf.GPT2Config(
        vocab_size=len(tokenizer), n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    for part in (tokenizer, hf.GPT2LMHeadModel(shape)):
        part.save_pretrained(tmp_path / "policy")
    return str(tmp_path / "policy")


def scores_of(corpus):
    return rl.score(lambda one: [one.metrics["success"]] * len(one.turns), corpus)


@pytest.mark.slow
@pytest.mark.parametrize(
    "corpus", [rl.demo_corpus(dialogues=2), rl.load_corpus(refunds(2))], ids=["dialogues", "calls"]
)
def test_kto_trains_on_the_file_and_sft_on_its_positive_rows(corpus, policy, tmp_path):
    path = rl.export_returns(scores_of(corpus), tmp_path / "turns.jsonl", format="trl")
    rows = load_dataset("json", data_files=str(path), split="train", cache_dir=tmp_path / "cache")
    assert set(rows["label"]) == {True, False}
    before = hf.AutoModelForCausalLM.from_pretrained(policy).lm_head.weight
    for trainer in (
        KTOTrainer(policy, args=KTOConfig(str(tmp_path), **SMALL), train_dataset=rows),
        SFTTrainer(
            policy,
            args=SFTConfig(str(tmp_path), **SMALL),
            train_dataset=rows.filter(lambda row: row["label"]),
        ),
    ):
        assert trainer.train().training_loss > 0
        assert not torch.equal(trainer.model.lm_head.weight, before)


@pytest.mark.slow
def test_the_export_notebook_shows_the_verdict_first_and_trains_a_policy(policy, tmp_path):
    scores_of(rl.demo_corpus(dialogues=2)).save(tmp_path / "run" / "scores")
    assert run("export", out=tmp_path / "run", format="trl", policy=policy) == 0
    cells = json.loads((tmp_path / "run" / "notebooks" / "export.ipynb").read_text(encoding="utf-8"))["cells"]
    assert "Ranking by success" in str(next(cell["outputs"] for cell in cells if cell.get("outputs")))
    assert list((tmp_path / "run" / "sft").glob("checkpoint-*/model.safetensors"))
