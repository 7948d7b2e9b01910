"""The demo: restaurant dialogues by scripted agents whose mistakes fall on known turns."""

from dataclasses import dataclass, replace
from itertools import product
from random import Random

from rewardlab.corpus import Corpus, Rollout, Turn
from rewardlab.multiwoz.text import bleu
from rewardlab.pivotal import with_pivotal
from rewardlab.simulator import phrases
from rewardlab.slots import goal_domains, placeholders

DOMAIN = "restaurant"
VALUES = {
    "food": ("italian", "chinese", "indian", "thai", "french", "turkish"),
    "area": ("north", "south", "centre"),
    "price": ("cheap", "moderate", "expensive"),
}
REQUESTS = ("phone", "address", "postcode")
_FIRST = ("Golden", "Little", "Old", "Blue", "Hungry", "Silver", "Royal", "Green", "Lucky")
_SECOND = ("Spoon", "Garden", "Lantern", "Table", "Oven", "Fig")
VENUES = {
    f"The {first} {second}": dict(zip(VALUES, values, strict=True))
    for (first, second), values in zip(
        Random(0).sample(list(product(_FIRST, _SECOND)), 54), product(*VALUES.values()), strict=True
    )
}


@dataclass(frozen=True)
class Agent:
    """The chance of each mistake, wherever it is possible."""

    name: str
    wrong_venue: float
    ignored_request: float
    needless_repeat: float


AGENTS = (
    Agent("careful", 0.05, 0.05, 0.05),
    Agent("hasty", 0.45, 0.10, 0.05),
    Agent("forgetful", 0.10, 0.35, 0.10),
    Agent("repetitive", 0.15, 0.15, 0.40),
    Agent("sloppy", 0.40, 0.35, 0.25),
)
_REFERENCE = Agent("reference", 0, 0, 0)


def demo_corpus(*, dialogues: int = 300, seed: int = 0) -> Corpus:
    """Five agents and a faultless reference try each dialogue.

    `Turn.kind` says what a turn did, and `Turn.label` is 0 for a planted mistake and 1 otherwise.
    The metrics come from the words alone.
    """
    rollouts = []
    for index in range(dialogues):
        name = f"demo{index:04}"
        played = [_play(name, agent, seed) for agent in (*AGENTS, _REFERENCE)]
        for rollout in played:
            marked = with_pivotal(rollout, lambda one: judge(one)["success"])
            metrics = judge(rollout) | {"bleu": bleu([_said(rollout)], [_said(played[-1])])}
            rollouts.append(replace(marked, metrics=metrics))
    return Corpus.from_rollouts(rollouts, origin={"format": "demo"})


def judge(rollout: Rollout) -> dict[str, float]:
    """Match: the last venue named fits the goal. Success: and every request was answered.

    Soft success is the share of requests answered, whatever the venue.
    """
    goal, said = goal_domains(rollout.goal)[DOMAIN], _said(rollout)
    last = max(VENUES, key=said.rfind)
    match = last in said and VENUES[last] == goal["info"]
    answered = len(set(goal["reqt"]).intersection(placeholders(said))) / len(goal["reqt"])
    return {"success": float(match and answered == 1), "match": float(match), "soft_success": answered}


def _said(rollout: Rollout) -> str:
    return " ".join(turn.response for turn in rollout.turns)


def _play(name: str, agent: Agent, seed: int) -> Rollout:
    """The user's goal and words depend on the dialogue alone, so that rollouts line up."""
    user, rng = Random(f"{seed}:{name}"), Random(f"{seed}:{name}:{agent.name}")
    wanted = {slot: user.choice(values) for slot, values in VALUES.items()}
    requests = user.sample(REQUESTS, user.randint(1, 3))
    order = user.sample(list(VALUES), len(VALUES))
    told = {slot: wanted[slot] for slot in order[: user.randint(1, 3)]}
    heard = phrases.opening(told, user)
    turns: list[Turn] = []

    def say(response: str, kind: str, mistake: bool = False) -> None:
        state = {DOMAIN: dict(told)}
        turns.append(Turn(user=heard, response=response, state=state, kind=kind, label=float(not mistake)))

    def maybe_repeat() -> None:
        nonlocal heard
        if turns and turns[-1].label and rng.random() < agent.needless_repeat:
            say(turns[-1].response, "needless repeat", mistake=True)
            heard = f"{rng.choice(phrases.IMPATIENCE)} {heard}"

    for slot in order[len(told) :]:
        say(rng.choice(phrases.QUESTIONS[slot]), "question")
        told[slot] = wanted[slot]
        heard = user.choice(phrases.ANSWERS[slot]).format(wanted[slot])

    offered = dict(wanted)
    if wrong := rng.random() < agent.wrong_venue:
        slot = rng.choice(order)
        offered[slot] = rng.choice([value for value in VALUES[slot] if value != wanted[slot]])
    venue = next(venue for venue, values in VENUES.items() if values == offered)
    if rng.random() < agent.ignored_request / 2:
        say(rng.choice(phrases.VAGUE_OFFERS), "ignored request", mistake=True)
    else:
        say(phrases.offer(venue, offered, rng), "wrong venue" if wrong else "offer", mistake=wrong)

    for slot in requests:
        heard = user.choice(phrases.REQUESTS[slot])
        maybe_repeat()
        if rng.random() < agent.ignored_request:
            say(rng.choice(phrases.EVASIONS), "ignored request", mistake=True)
        else:
            say(rng.choice(phrases.DETAILS[slot]), "answer")

    heard = user.choice(phrases.THANKS)
    say(rng.choice(phrases.GOODBYES), "goodbye")
    return Rollout(
        dialogue_id=name,
        rollout_id=agent.name,
        source=agent.name,
        is_reference=agent is _REFERENCE,
        goal={DOMAIN: {"info": wanted, "reqt": requests}},
        turns=tuple(turns),
    )
