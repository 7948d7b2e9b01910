"""Generated small talk, in which the user's mood follows from how their news was taken."""

from random import Random

from rewardlab.data.corpus import Corpus
from rewardlab.data.rollouts import Rollout
from rewardlab.data.turns import Turn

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
