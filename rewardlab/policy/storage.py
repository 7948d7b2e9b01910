"""Making a policy, saving it, and opening it again."""

import copy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer

from rewardlab.files.reading import PathLike
from rewardlab.policy.decoding import Context, Policy, Vocabulary
from rewardlab.policy.pretrained import PretrainedPolicy
from rewardlab.policy.recurrent import LanguageModel, LatentPolicy, WordPolicy, word_vocabulary
from rewardlab.reward.neural.encoders import SCRATCH_WORDS, plain_text_tokenizer
from rewardlab.reward.neural.settings import SCRATCH
from rewardlab.runs.devices import best_device
from rewardlab.runs.weights import Store, Tensors, stored_tokenizer

LATENT = "latent"
_RARE = 2  # a word seen no more often than this is unknown, unless the corpus is tiny
_TINY = 500
_KINDS: dict[str, Callable[..., Policy]] = {
    "words": WordPolicy,
    "latent": LatentPolicy,
    "language": LanguageModel,
    "pretrained": PretrainedPolicy.rebuilt,
}


def new_policy(
    name: str,
    contexts: Sequence[Context],
    replies: Sequence[str],
    width: int,
    dropout: float,
    most_words: int = SCRATCH_WORDS,
) -> Policy:
    """ "scratch", "latent", or a Hugging Face name or folder, with a vocabulary that suits these texts."""
    texts = [*(context.history for context in contexts), *replies]
    if name not in (SCRATCH, LATENT):
        return PretrainedPolicy.named(name, texts).to(best_device())
    vocabulary = word_vocabulary(texts, 1 if len(replies) < _TINY else _RARE + 1, most_words)
    facts = sorted({fact for context in contexts for fact in context.facts})
    kind = LatentPolicy if name == LATENT else WordPolicy
    return kind(vocabulary, facts, width, dropout).to(best_device())


def copy_of(policy: Policy) -> Policy:
    return copy.deepcopy(policy, {id(policy.vocabulary): policy.vocabulary})


def _describe(policy: Policy) -> tuple[dict[str, Any], Tokenizer]:
    vocabulary = policy.vocabulary
    markers = {"start": vocabulary.start, "end": vocabulary.end, "banned": list(vocabulary.banned)}
    return {"architecture": policy.architecture, "markers": markers}, vocabulary.tokenizer


def _build(manifest: Mapping[str, Any], folder: Path) -> Policy:
    vocabulary = Vocabulary(plain_text_tokenizer(stored_tokenizer(folder)), **manifest["markers"])
    shape = dict(manifest["architecture"])
    policy = _KINDS[shape.pop("kind")](vocabulary, **shape)
    if isinstance(policy, LatentPolicy) and manifest["format"] == 1:
        policy.register_load_state_dict_pre_hook(_add_posterior)
    return policy.to(best_device())


def _add_posterior(policy: LatentPolicy, weights: Tensors, prefix: str, *_: object) -> None:
    """Format 1 trained without one. With no evidence from the reply, the posterior is the prior."""
    weights.setdefault(f"{prefix}evidence.weight", torch.zeros_like(policy.evidence.weight))


POLICIES = Store("policy", _describe, _build)


def load_policy(folder: PathLike) -> Policy:
    """Open a policy's folder, or that of the run which trained it."""
    return POLICIES.load(folder)
