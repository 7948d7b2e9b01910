"""Open conversations as prompts: DailyDialog, generated small talk, or any corpus.

A prompt is a rollout cut after one turn. Its last response is the reference, and its `closing` is what the
user said next.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any

from rewardlab.data import Corpus, Notes, Rollout, Turn
from rewardlab.data.formats.load import load_corpus
from rewardlab.data.tasks import hashed_fraction
from rewardlab.errors import InputError, fixed_shape
from rewardlab.files.reading import PathLike, digest, read_zipped_json
from rewardlab.policy.decoding import Context
from rewardlab.policy.likelihood import Examples

Prompts = Sequence[Rollout]
_PARTS = ("test", "validation", "train")  # a dialogue stays in the first of these that has it
_VALENCE = {"happiness": 1.0, "anger": 0.0, "disgust": 0.0, "fear": 0.0, "sadness": 0.0}
_WHEN = ("today", "yesterday", "this morning", "last week", "on Friday")
_NEWS = {
    "good": ("passed my exam", "won the match", "got a new job", "found a lovely flat", "made a new friend"),
    "bad": ("failed my exam", "lost my wallet", "missed my train", "broke my phone", "hurt my knee"),
}
_REPLIES = {
    "cheering": (
        "That's great news about your {}!",
        "Well done, I'm so happy for you.",
        "Wonderful, let's celebrate!",
    ),
    "comforting": (
        "I'm sorry about your {}.",
        "That sounds hard. Can I help?",
        "Oh no, let me make you some tea.",
    ),
    "cold": (
        "So what?",
        "I don't care about your {}.",
        "Not now, I'm busy.",
        "You always talk about your {}.",
    ),
    "flat": ("I see.", "When was that?", "Is that so?", "What about your {}?"),
}
_FITTING = {"good": "cheering", "bad": "comforting"}
_REACTIONS = {
    1.0: ("Thank you, that's kind of you.", "You always make me feel better.", "I'm glad I told you."),
    0.5: ("Anyway, I have to go.", "Well, that's how it went.", "I'll tell you the rest later."),
    0.0: ("That's a rude thing to say.", "You never listen to me.", "Now I feel terrible."),
}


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


def load_dailydialog(archive: Path) -> tuple[list[Corpus], dict[str, float]]:
    """The training, validation and test dialogues, and the valence of each training utterance.

    That is 1 for happiness, 0 for a bad emotion, and a half for surprise or none.
    """
    dialogues = read_zipped_json(archive, "data/dialogues.json", "dailydialog")
    with fixed_shape(archive, "Fetch it with `rewardlab download dailydialog`."):
        return _dailydialog(dialogues)


def _dailydialog(dialogues: list[dict[str, Any]]) -> tuple[list[Corpus], dict[str, float]]:
    notes = Notes()
    seen = dict[tuple[str, ...], str]()
    valences = dict[str, float]()
    parts: dict[str, list[Rollout]] = {part: [] for part in _PARTS}
    for dialogue in sorted(dialogues, key=lambda dialogue: _PARTS.index(dialogue["data_split"])):
        part = dialogue["data_split"]
        name = str(dialogue["original_id"])
        said = [turn["utterance"] for turn in dialogue["turns"]]
        if seen.setdefault(tuple(" ".join(text.lower().split()) for text in said), part) != part:
            notes.add("Dialogues left out, which a later part also has", name)
            continue
        if part == "train":
            valences |= {turn["utterance"]: _VALENCE.get(turn["emotion"], 0.5) for turn in dialogue["turns"]}
        pairs = zip(said[::2], said[1::2], strict=False)
        turns = tuple(Turn(user=user, response=reply) for user, reply in pairs)
        closing = said[-1] if len(said) % 2 else ""
        parts[part].append(Rollout(dialogue_id=name, rollout_id="human", turns=turns, closing=closing))
    return [Corpus.from_rollouts(parts[part], notes=notes) for part in reversed(_PARTS)], valences


def small_talk(*, dialogues: int = 3000, seed: int = 0) -> tuple[Corpus, dict[str, float]]:
    """One-turn dialogues, and each utterance's valence from 0 to 1. Cheering at bad news upsets the user."""
    rng = Random(seed)
    rollouts = []
    valences = dict[str, float]()
    for index in range(dialogues):
        mood = rng.choice(list(_NEWS))
        news = rng.choice(_NEWS[mood])
        [kind] = rng.choices([_FITTING[mood], *_REPLIES], [2, 1, 1, 4, 3])
        valence = 1.0 if kind == _FITTING[mood] else 0.5 if kind == "flat" else 0.0
        told = f"I {news} {rng.choice(_WHEN)}."
        turn = Turn(user=told, response=rng.choice(_REPLIES[kind]).format(news.split()[-1]))
        closing = rng.choice(_REACTIONS[valence])
        tone = {"cheering": 1.0, "cold": 0.0}.get(kind, 0.5)
        valences |= {turn.user: float(mood == "good"), turn.response: tone, closing: valence}
        name = f"talk{index:04}"
        rollouts.append(Rollout(dialogue_id=name, rollout_id="human", turns=(turn,), closing=closing))
    return Corpus.from_rollouts(rollouts), valences
