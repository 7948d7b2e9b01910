import json
from pathlib import Path
from random import Random

import numpy as np
import pytest

import rewardlab as rl

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not SHARED.is_dir(), reason="the real data is not in ../shared/data")


def rollout(dialogue="d", name="a", responses=("hi",), source="", goal="", reference=False, **metrics):
    turns = tuple(rl.Turn(response=response) for response in responses)
    return rl.Rollout(
        dialogue_id=dialogue,
        rollout_id=name,
        turns=turns,
        metrics=metrics,
        source=source,
        goal=goal,
        is_reference=reference,
    )


def good_and_bad(dialogues, good=1, bad=0):
    return rl.Corpus.from_rollouts(
        rollout(f"d{d}", name, ["hello", reply, "bye"], success=value)
        for d in range(dialogues)
        for name, reply, value in (("a", "that is wrong", bad), ("b", "here you are", good))
    )


def scored(*pairs, **options):
    """Scores from (rollout, rewards) pairs."""
    corpus = rl.Corpus.from_rollouts(one for one, _ in pairs)
    rewards = {one.key: np.array(values, dtype=float, ndmin=1) for one, values in pairs}
    options.setdefault("label", dict.fromkeys(corpus.metrics[:1], 1.0))
    return rl.Scores(corpus, [rewards[one.key] for one in corpus.rollouts], **options)


def figure(table, **where):
    """The one row of a table that has these values."""
    rows = table[(table[list(where)] == list(where.values())).all(axis=1)]
    assert len(rows) == 1, rows
    return rows.iloc[0]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def tiny_tokenizer(texts=(), **special):
    """A word-level Hugging Face tokenizer whose only special token, unless told more, is its end token."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    splitter = pre_tokenizers.Whitespace()
    words = sorted({word for text in texts for word, _ in splitter.pre_tokenize_str(text)})
    tokenizer = Tokenizer(
        models.WordLevel({w: i for i, w in enumerate(["</s>", "<pad>", "<unk>", *words])}, "<unk>")
    )
    tokenizer.pre_tokenizer = splitter
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>", unk_token="<unk>", **special)


def texts_of(corpus):
    return [text for one in corpus.rollouts for turn in one.turns for text in (turn.user, turn.response)]


def logged(task, steps, success=None, *, request=None, reply="Done.", **fields):
    """One line of a chat log. A step is (tool, arguments, result), or a list of those made at once."""
    messages = [{"role": "user", "content": request or f"Refund order {1000 + task}"}]
    for number, step in enumerate(steps):
        calls = {f"{number}-{i}": call for i, call in enumerate(step if isinstance(step, list) else [step])}
        made = [
            {"id": name, "function": {"name": tool, "arguments": json.dumps(arguments)}}
            for name, (tool, arguments, _) in calls.items()
        ]
        messages.append({"role": "assistant", "tool_calls": made})
        messages += [{"role": "tool", "tool_call_id": name, "content": c[2]} for name, c in calls.items()]
    if reply is not None:
        messages.append({"role": "assistant", "content": reply})
    outcome = {} if success is None else {"success": bool(success)}
    return {"task_id": f"t{task}", "messages": messages, **outcome, **fields}


def refund(task, is_right, **fields):
    """It looks the order up, and refunds that one or one that nobody named."""
    order = 1000 + task
    steps = [("get", {"id": order}, f"row {task}"), ("refund", {"id": order if is_right else 99999}, "ok")]
    return logged(task, steps, fields.pop("success", is_right), **fields)


def refunds(tasks=30, start=0):
    """Four attempts at each task, of which every second fails."""
    return [refund(task, attempt % 2 == 0) for task in range(start, start + tasks) for attempt in range(4)]


def cross_fitted(records):
    corpus = rl.load_corpus(records)
    return rl.train(corpus, folds=3, quiet=True).score(corpus)


def invented_words(seed):
    """Five of them, so that no two tasks share a wording."""
    draw = Random(seed)
    return " ".join("".join(draw.choices("abcdefgh", k=6)) for _ in range(5))


def said(*texts):
    """Messages, in which the user and the assistant take turns."""
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


HELPFUL = ("your refund is sent", "great, thanks")  # a reply, and the reaction to it
UNHELPFUL = ("not my problem", "that is useless")


def rated_chats(count=120, attempts=1, shift=0, helpful=HELPFUL, unhelpful=UNHELPFUL):
    """One reply, at any place but the first, decides whether a conversation is rated 5 or 3."""
    draw, records = Random(0), []
    for number in range(count):
        exchanges = [("let me check that", "and then")] * draw.randint(3, 7)
        exchanges[draw.randrange(1, len(exchanges))] = helpful if number % 2 else unhelpful
        messages = said(invented_words(number // attempts), *(text for pair in exchanges for text in pair))
        rating = 3 + 2 * (number % 2) + shift
        records.append({"task_id": f"c{number // attempts}", "rating": rating, "messages": messages})
    return records


def without_outcomes(records):
    return [{name: value for name, value in one.items() if name != "success"} for one in records]
