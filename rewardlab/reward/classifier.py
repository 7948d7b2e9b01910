"""A Hugging Face sequence-classification reward model as a scorer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from rewardlab.core.corpus import Corpus, Rollout
from rewardlab.core.returns import Floats
from rewardlab.core.scores import Scores, label_for
from rewardlab.errors import InputError, listing, unknown
from rewardlab.formats.chat import as_conversation, message_text
from rewardlab.reward.neural.encoders import loading, position_limit
from rewardlab.storage.reading import PathLike
from rewardlab.training.devices import best_device


def load_classifier(name: PathLike, what: str) -> tuple[Any, Any, list[str]]:
    """A trained classifier's tokenizer, its model, and the names of its classes."""
    with loading(what, str(name), "Give a Hugging Face model's name or folder."):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model, info = AutoModelForSequenceClassification.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    if missing := sorted(info["missing_keys"]):
        raise InputError(f"{name} is no trained classifier: it lacks {listing(missing, 3)}.")
    return (
        tokenizer,
        model.to(best_device()),
        [model.config.id2label[i] for i in range(model.config.num_labels)],
    )


class ClassifierScorer:
    """A turn earns the change that it makes to the model's score of the transcript so far.

    A rollout's total is therefore the model's score of the whole of it. For a model with several
    classes, `positive` names the good one, and the score is its log-odds.
    """

    def __init__(self, name: PathLike, *, positive: str | None = None) -> None:
        self.name = Path(name).name
        self._tokenizer, self._model, classes = load_classifier(name, "reward model")
        if len(classes) > 1 and positive not in classes:
            raise InputError(
                f"Say which class of {name} is good, with positive=. {unknown('class', positive, classes)}"
            )
        self._positive = classes.index(str(positive)) if len(classes) > 1 else 0
        self._limit = position_limit(self._model.config.to_dict()) or 4096
        self._tokenizer.truncation_side = "left"  # the newest reply is the last to go

    def rewards(self, rollouts: Sequence[Rollout]) -> list[Floats]:
        return self._rewards(rollouts)[0]

    def score(self, corpus: Corpus) -> Scores:
        rewards, full = self._rewards(corpus.rollouts)
        notes = (f"{full:,} transcripts reached {self._limit} tokens and lost their start",) if full else ()
        return Scores(corpus, rewards, self.name, label_for(corpus, None), notes=notes)

    @torch.no_grad()
    def _rewards(self, rollouts: Sequence[Rollout]) -> tuple[list[Floats], int]:
        prefixes = [
            [
                self._text(messages[: i + 1])
                for i, message in enumerate(messages)
                if message["role"] == "assistant"
            ]
            for messages in map(as_conversation, rollouts)
        ]
        values, full = {}, 0
        # One at a time: decoder classifiers find their last token by a pad token that many lack.
        for text in tqdm(
            dict.fromkeys(text for texts in prefixes for text in texts), desc="Scoring", delay=2
        ):
            inputs = self._tokenizer(
                text,
                truncation=True,
                max_length=self._limit,
                return_tensors="pt",
                add_special_tokens=not self._tokenizer.chat_template,
            )
            full += inputs["input_ids"].shape[1] == self._limit
            logits = self._model(**inputs.to(self._model.device)).logits[0]
            rest = torch.cat([logits[: self._positive], logits[self._positive + 1 :]])
            values[text] = float(logits[self._positive] - (rest.logsumexp(0) if len(rest) else 0))
        return [np.diff([values[text] for text in texts], prepend=0) for texts in prefixes], full

    def _text(self, messages: Sequence[Mapping[str, Any]]) -> str:
        if self._tokenizer.chat_template:
            return str(self._tokenizer.apply_chat_template(messages, tokenize=False))
        return "\n".join(f"{message['role']}: {message_text(message)}" for message in messages)
