"""Making a policy, saving it, and opening it again."""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path

from rewardlab.policy.decoding import Context, Policy, Vocabulary
from rewardlab.policy.pretrained import PretrainedPolicy
from rewardlab.policy.recurrent import LanguageModel, LatentPolicy, WordPolicy, word_vocabulary
from rewardlab.reward.neural.encoders import SCRATCH_WORDS, plain_text_tokenizer
from rewardlab.reward.neural.settings import SCRATCH
from rewardlab.storage.manifests import opened, within_run
from rewardlab.storage.reading import PathLike
from rewardlab.training.devices import best_device
from rewardlab.training.loop import Store
from rewardlab.training.weights import restored, save_weights, snapshot, stored_tokenizer, stored_weights

POLICY_FORMAT = 1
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
    *,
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
    return (LatentPolicy if name == LATENT else WordPolicy)(vocabulary, facts, width, dropout).to(
        best_device()
    )


def copy_of(policy: Policy) -> Policy:
    return copy.deepcopy(policy, {id(policy.vocabulary): policy.vocabulary})


def save_policy(policy: Policy, folder: PathLike) -> None:
    vocabulary = policy.vocabulary
    markers = {"start": vocabulary.start, "end": vocabulary.end, "banned": list(vocabulary.banned)}
    content = {"architecture": policy.architecture, "markers": markers}
    save_weights(Path(folder, "policy.json"), POLICY_FORMAT, content, snapshot(policy), vocabulary.tokenizer)


def load_policy(folder: PathLike) -> Policy:
    """Open a policy's folder, or that of the run which trained it."""
    folder = within_run(folder, "policy")
    with opened(folder / "policy.json", POLICY_FORMAT) as manifest:
        vocabulary = Vocabulary(plain_text_tokenizer(stored_tokenizer(folder)), **manifest["markers"])
        shape = dict(manifest["architecture"])
        build = _KINDS[shape.pop("kind")]
        policy = restored(lambda: build(vocabulary, **shape), stored_weights(folder))
    return policy.to(best_device())


POLICIES = Store("policy", save_policy, load_policy)
