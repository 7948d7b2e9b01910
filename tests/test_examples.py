"""The examples in the docs run as written, on small data and with short training."""

import importlib.util
import re
import shlex
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import transformers as hf

import rewardlab as rl
from rewardlab import policy, replies
from rewardlab.agents.examples import tool_use_logs
from rewardlab.cli import commands as cli
from rewardlab.cli import download
from rewardlab.runs.parameters import defaults_of
from tests.data.formats.test_damaged_files import MULTIWOZ, encoded
from tests.export.test_trainers import TEMPLATE, WORDS
from tests.helpers import ROOT, rated_chats, tiny_tokenizer, write_lines
from tests.replies.toys import word_classifier
from tests.test_docs import PAGES


def examples(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def pages_with(language):
    pages = [page for page in PAGES if examples(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[page.stem for page in pages])


def for_trainers(tokenizer, monkeypatch):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    small = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    judge = hf.BertForSequenceClassification(hf.BertConfig(vocab_size=len(tokenizer), num_labels=1, **small))
    for part in (tokenizer, judge):
        part.save_pretrained("path/or/name")
    shape = {"n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    for part in (tokenizer, hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=len(tokenizer), **shape))):
        part.save_pretrained("policy")
    messages = [{"role": "user", "content": "hi"}]
    args = GRPOConfig("grpo", use_cpu=True, bf16=False, report_to="none")
    monkeypatch.setattr(rl, "TurnCreditTrainer", partial(rl.TurnCreditTrainer, args=args))
    return {
        "GRPOTrainer": partial(GRPOTrainer, args=args),
        "passed": lambda completions, **_: [0.0] * len(completions),
        "tools": None,
        "policy": "policy",
        "prompts": Dataset.from_list([{"prompt": messages}]),
        "messages": messages,
        "tokenizer": tokenizer,
    }


@pytest.fixture
def quick(monkeypatch, tmp_path, demo):
    """Smaller defaults, and no download."""
    monkeypatch.chdir(tmp_path)
    small = {"width": 8, "epochs": 2, "max_tokens": 6}
    for module, name, defaults in (
        (rl, "train", {"if_neural": {"encoder": "scratch", "max_epochs": 1}}),
        (policy, "load_task", {"data": demo}),
        (policy, "make_settings", small | {"fold_epochs": 2, "folds": 2, "tuning_epochs": 1}),
        (
            replies,
            "make_settings",
            small | {"epochs": 1, "rounds": 1, "steps_per_round": 2, "completions": 2},
        ),
    ):
        monkeypatch.setattr(module, name, partial(getattr(module, name), **defaults))
    word_classifier(Path("distilbert/distilbert-base-uncased-finetuned-sst-2-english"))


@pages_with("python")
def test_python(page, quick, demo, parts, model, trace_model, agent_logs, monkeypatch):
    if page.stem in ("trainers", "agents"):
        parts, model = agent_logs.split(valid=0.2, test=0.3), trace_model
    write_lines(Path("logs.jsonl"), tool_use_logs(tasks=30))
    if page.stem == "conversations":
        rows = [
            {"conversation_id": chat["task_id"], "rating": chat["rating"], "speaker": message["role"]}
            | {"text": message["content"], "turn_label": len(message["content"]) if place % 2 else None}
            for chat in rated_chats(40)
            for place, message in enumerate(chat["messages"])
        ]
        pd.DataFrame(rows).to_csv("chats.csv", index=False)
    scores = model.score(parts[2])
    rl.save_corpus(demo, "rollouts.jsonl")
    shutil.copytree(ROOT / "tests" / "stored" / "format-1", "runs/demo")
    for name, content in (MULTIWOZ | {"predictions/ubar.json": MULTIWOZ["predictions/a.json"]}).items():
        Path("data/multiwoz", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data/multiwoz", name).write_bytes(encoded(name, content))

    names = {"rl": rl, "model": model, "scores": scores, "ids": scores.corpus.ids[:2]}
    names |= dict(zip(("train", "valid", "test"), parts, strict=True))
    if page.stem == "trainers":
        names |= for_trainers(tiny_tokenizer([WORDS], pad_token="<pad>", chat_template=TEMPLATE), monkeypatch)
    for number, example in enumerate(examples(page, "python"), 1):
        exec(compile(example, f"{page.name}, example {number}", "exec"), names)
    made = [one for one in names.values() if isinstance(one, rl.Scores)]
    assert all(np.isfinite(one.turns["reward"]).all() and one.turns["reward"].nunique() > 1 for one in made)


@pages_with("sh")
def test_commands_pass_every_check_before_the_work(page, monkeypatch, tmp_path):
    """At full size they take hours. The notebooks themselves run in other tests."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("my_module.py").write_text("def succeeded(rollout): return True\nhinge = succeeded")
    for name in ("pairwise", "hinge"):
        shutil.copytree(ROOT / "tests" / "stored" / "format-1", f"runs/{name}")
    monkeypatch.setattr("rewardlab.runs.folder.RunFolder.require_data", lambda *_: None)
    monkeypatch.setattr(cli, "execute", lambda *_: None)
    monkeypatch.setattr("rewardlab.job.outputs.report", lambda *_: "")
    for name in ("logs.inspect", "logs.score", "checks.check"):
        monkeypatch.setattr(f"rewardlab.cli.{name}", lambda _: 0)  # tests/cli/test_commands.py runs them
    monkeypatch.setattr(download, "download", lambda name, *_, **__: name)
    for line in "".join(examples(page, "sh")).splitlines():
        match shlex.split(line, comments=True):
            case ["rewardlab", *arguments]:
                assert cli.main(arguments) == 0, line
            case ["make", target]:
                assert f"\n{target}:" in (ROOT / "Makefile").read_text()
            case ["python", "-m", module, *_]:
                assert importlib.util.find_spec(module)
            case ["papermill", notebook, _, *options]:
                assert set(options[1::3]) <= set(defaults_of(ROOT / notebook))
            case other:
                assert other[0] == "torchrun"  # tests/test_processes.py runs it
