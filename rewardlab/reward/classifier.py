"""A Hugging Face sequence-classification reward model as a scorer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from rewardlab.data import Corpus, Floats, Notes, Rollout, Scores
from rewardlab.data.formats.chat import as_conversation
from rewardlab.data.formats.dialects import normalize
from rewardlab.data.scores import label_for
from rewardlab.data.turns import as_response
from rewardlab.errors import InputError, listing, unknown
from rewardlab.files.reading import PathLike
from rewardlab.progress import progress_bar
from rewardlab.reward.neural.encoders import loading, position_limit
from rewardlab.runs.devices import best_device

_PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def load_classifier(
    name: PathLike, what: str, dtype: torch.dtype = torch.float32, device: str | None = None
) -> tuple[Any, Any, list[str]]:
    """A trained classifier's tokenizer, its model, and the names of its classes."""
    with loading(what, str(name), "Give a Hugging Face model's name or folder."):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model, info = AutoModelForSequenceClassification.from_pretrained(
            name, dtype=dtype, trust_remote_code=False, output_loading_info=True
        )
    if missing := sorted(info["missing_keys"]):
        raise InputError(f"{name} is no trained classifier: it lacks {listing(missing, 3)}.")
    classes = [model.config.id2label[i] for i in range(model.config.num_labels)]
    return tokenizer, model.to(best_device(device)), classes


class ClassifierScorer:
    """A Hugging Face reward model as a scorer. A turn earns the change that it makes to the model's score.

    Args:
        name: A sequence-classification model's name or folder.
        positive: Of a model with several classes, the good one. The score is its log-odds.
        pair: Whether the model gets the context and the newest reply as two texts. By default it does if it
            has one output and no chat template.
        precision: "fp32", "bf16" or "fp16".
        device: By default the best at hand.
    """

    def __init__(
        self,
        name: PathLike,
        *,
        positive: str | None = None,
        pair: bool | None = None,
        precision: str = "fp32",
        device: str | None = None,
    ) -> None:
        if precision not in _PRECISIONS:
            raise unknown("precision", precision, _PRECISIONS)
        self.name = Path(name).name
        dtype = _PRECISIONS[precision]
        self._tokenizer, self._model, classes = load_classifier(name, "reward model", dtype, device)
        if len(classes) > 1 and positive not in classes:
            choices = unknown("class", positive, classes)
            raise InputError(f"Say which class of {name} is good, with positive=. {choices}")
        self._positive = classes.index(str(positive)) if len(classes) > 1 else 0
        self._pair = len(classes) == 1 if pair is None else pair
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
        prefixes = []
        for chat in (as_conversation(rollout, with_hidden_goal=True) for rollout in rollouts):
            ends = [end for end, message in enumerate(chat, 1) if message["role"] == "assistant"]
            prefixes.append([self._text(chat[:end]) for end in ends])
        cut = {"truncation": True, "max_length": self._limit}
        is_plain = not self._tokenizer.chat_template
        values = {}
        full = 0
        # One at a time: decoder classifiers find their last token by a pad token that many lack.
        for text in progress_bar(dict.fromkeys(text for texts in prefixes for text in texts), desc="Scoring"):
            inputs = self._tokenizer(*text, **cut, return_tensors="pt", add_special_tokens=is_plain)
            full += inputs["input_ids"].shape[1] == self._limit
            logits = self._model(**inputs.to(self._model.device)).logits[0].float()
            rest = torch.cat([logits[: self._positive], logits[self._positive + 1 :]])
            values[text] = float(logits[self._positive] - (rest.logsumexp(0) if len(rest) else 0))
        return [np.diff([values[text] for text in texts], prepend=0) for texts in prefixes], full

    def _text(self, messages: Sequence[Mapping[str, Any]]) -> tuple[str, ...]:
        if self._tokenizer.chat_template:
            return (self._templated(messages),)
        read = normalize(messages, Notes())
        said = [(one.role, as_response(one.text, [call for _, call in one.calls])) for one in read]
        lines = [f"{role}: {text}" for role, text in said]
        if not self._pair:
            return ("\n".join(lines),)
        return said[0][1] if len(said) == 2 else "\n".join(lines[:-1]), said[-1][1]

    def _templated(self, messages: Sequence[Mapping[str, Any]]) -> str:
        """A template without a system role, such as Gemma's, gets the goal in the user's first message."""
        try:
            return str(self._tokenizer.apply_chat_template(messages, tokenize=False))
        except jinja2.TemplateError as error:
            if [message["role"] for message in messages[:2]] != ["system", "user"]:
                raise InputError(
                    f"The chat template of {self.name} rejects these rollouts: {error}. "
                    "Choose a reward model whose template takes their roles, in their order."
                ) from None
        system, user, *rest = messages
        return self._templated([{**user, "content": f"{system['content']}\n\n{user['content']}"}, *rest])
