"""Open conversations as prompts: rollouts cut after a turn, whose last response is the reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from rewardlab.data.corpus import Corpus
from rewardlab.data.files.reading import PathLike, digest
from rewardlab.data.formats.load import load_corpus
from rewardlab.data.groups import hashed_fraction
from rewardlab.data.rollouts import Rollout
from rewardlab.errors import InputError
from rewardlab.policy.decoding import Context
from rewardlab.policy.likelihood import Examples
from rewardlab.replies.dailydialog import load_dailydialog
from rewardlab.replies.small_talk import small_talk

Prompts = Sequence[Rollout]


@dataclass(frozen=True, repr=False)
class Chats:
    """Each part is shuffled, so that its start is a fair sample of it."""

    train: Prompts
    valid: Prompts
    test: Prompts
    valences: Mapping[str, float] = field(default_factory=dict)  # of utterances, by the corpus's labels
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not (self.train and self.valid and self.test):
            raise InputError(f"A policy needs turns in all three parts, and has {self}. Add more dialogues.")

    @cached_property
    def fingerprint(self) -> str:
        parts = (self.train, self.valid, self.test)
        said = ([(*c.key, c.turns[-1].user, reference(c), c.closing) for c in part] for part in parts)
        return digest(list(said))

    def __repr__(self) -> str:
        train, valid, test = map(len, (self.train, self.valid, self.test))
        return "\n  ".join([f"{train:,} training, {valid:,} validation and {test:,} test turns", *self.notes])


def load_chats(data: PathLike | Corpus = "", *, fields: Mapping[str, str] | None = None) -> Chats:
    """Generated small talk, DailyDialog's folder, or any corpus."""
    valences: dict[str, float] = {}
    parts: Sequence[Corpus]
    if isinstance(data, Corpus):
        parts = data.split()
    elif not data:
        corpus, valences = small_talk()
        parts = corpus.split()
    elif (archive := _archive(data)).match("*.zip") and archive.exists():
        parts, valences = load_dailydialog(archive)
    else:
        parts = load_corpus(data, fields=fields).split()
    train, valid, test = map(prompts_of, parts)
    return Chats(train, valid, test, valences, parts[0].notes)


def _archive(data: PathLike) -> Path:
    return Path(data, "data.zip") if Path(data).is_dir() else Path(data)


def prompts_of(corpus: Corpus) -> list[Rollout]:
    prompts = [
        replace(rollout.until(index), closing=following)
        for rollout in corpus.rollouts
        for index, following in enumerate(rollout.reactions)
    ]
    return sorted(prompts, key=lambda prompt: hashed_fraction(f"{prompt.key}:{len(prompt.turns)}", 0))


def reference(prompt: Rollout) -> str:
    return prompt.turns[-1].response


def context_of(prompt: Rollout, history: int, reply: str | None = None) -> Context:
    """The last `history` utterances that the system answers, or with its `reply`, that the user does."""
    turns = prompt.turns[-history:]
    said = [line for turn in turns for line in (f"user: {turn.user}", f"system: {turn.response}")]
    return Context(" ".join((said[:-1] if reply is None else [*said[:-1], f"system: {reply}"])[-history:]))


def system_examples(prompts: Prompts, history: int) -> Examples:
    return Examples([context_of(prompt, history) for prompt in prompts], list(map(reference, prompts)))


def user_examples(prompts: Prompts, history: int) -> Examples:
    """What the user said after each reference, where the corpus has that."""
    if not (answered := [prompt for prompt in prompts if prompt.closing.strip()]):
        raise InputError(
            "Looking ahead needs the user's next turn, and in a part of this corpus no reply is followed "
            "by one. Use dialogues in which the user speaks again after a reply."
        )
    contexts = [context_of(chat, history, reference(chat)) for chat in answered]
    return Examples(contexts, [chat.closing for chat in answered])
