"""Making a policy, saving it, and opening it again."""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path

import safetensors.torch
import torch
from tokenizers import Tokenizer

from rewardlab.files import PathLike, read_manifest, read_text, write_manifest, write_text
from rewardlab.policy.decoding import Context, Policy, Vocabulary
from rewardlab.policy.loop import Store
from rewardlab.policy.pretrained import PretrainedPolicy
from rewardlab.policy.recurrent import LanguageModel, LatentPolicy, WordPolicy, word_vocabulary
from rewardlab.reward.batching import best_device
from rewardlab.reward.config import SCRATCH
from rewardlab.reward.encoders import SCRATCH_WORDS, plain_text_tokenizer
from rewardlab.reward.progress import snapshot, write_weights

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
    folder, vocabulary = Path(folder), policy.vocabulary
    write_weights(folder / "weights.safetensors", snapshot(policy))
    write_text(folder / "tokenizer.json", vocabulary.tokenizer.to_str())
    markers = {"start": vocabulary.start, "end": vocabulary.end, "banned": list(vocabulary.banned)}
    content = {"architecture": policy.architecture, "markers": markers}
    write_manifest(folder / "policy.json", POLICY_FORMAT, content, ["weights.safetensors", "tokenizer.json"])


def load_policy(folder: PathLike) -> Policy:
    """Open a policy's folder, or that of the run which trained it."""
    folder = Path(folder)
    folder = folder / "policy" if (folder / "run.json").is_file() else folder
    manifest = read_manifest(folder / "policy.json", POLICY_FORMAT)
    tokenizer = plain_text_tokenizer(Tokenizer.from_str(read_text(folder / "tokenizer.json")))
    vocabulary, shape = Vocabulary(tokenizer, **manifest["markers"]), dict(manifest["architecture"])
    build = _KINDS[shape.pop("kind")]
    with torch.random.fork_rng(devices=[]):
        policy: Policy = build(vocabulary, **shape)
    policy.load_state_dict(safetensors.torch.load_file(folder / "weights.safetensors"))
    return policy.to(best_device()).eval()


POLICIES = Store("policy", save_policy, load_policy)
