"""The demo: the simulator's dialogues with scripted agents, whose mistakes fall on known turns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from random import Random

from rewardlab.data import Corpus, Rollout
from rewardlab.data.labels import with_pivotal
from rewardlab.data.multiwoz.evaluator import bleu
from rewardlab.data.multiwoz.slots import goal_domains, placeholders
from rewardlab.data.origin import Origin
from rewardlab.data.simulator.acts import Act
from rewardlab.data.simulator.belief import full_act
from rewardlab.data.simulator.conversation import MAX_TURNS, Conversation, Setting, hand_written
from rewardlab.data.simulator.domain import generated_domain
from rewardlab.data.simulator.transcripts import as_rollout
from rewardlab.data.simulator.user import Manner

_DOMAIN = generated_domain()
VENUES = {venue["name"]: {slot: venue[slot] for slot in _DOMAIN.slots} for venue in _DOMAIN.venues}
# This user notices no mistake, so that none is repaired and each decides the outcome.
_TRUSTING = Manner(
    indifference=0,
    requests=(1, 3),
    volunteering=0,
    fussiness=0,
    patience=(MAX_TURNS, MAX_TURNS),
    is_curt=True,
    is_trusting=True,
)


@dataclass(frozen=True)
class Agent:
    """The hand-written policy, with the chance of each mistake wherever it is possible."""

    name: str
    wrong_venue: float
    ignored_request: float
    needless_repeat: float
    avoided_slot: str = ""  # a request for it is mostly ignored


AGENTS = (
    Agent("careful", 0.05, 0.05, 0.05),
    Agent("hasty", 0.45, 0.10, 0.05),
    Agent("forgetful", 0.10, 0.35, 0.10),
    Agent("repetitive", 0.15, 0.15, 0.40),
    Agent("sloppy", 0.40, 0.35, 0.25),
)
_REFERENCE = Agent("reference", 0, 0, 0)
_RECORDED = Agent("recorded", 0, 0.05, 0, "postcode")
_AVOIDANCE = 0.7


def demo_corpus(*, dialogues: int = 300, seed: int = 0) -> Corpus:
    """Generated restaurant dialogues. Five agents and a faultless reference try each.

    Args:
        dialogues: The number of tasks.
        seed: Another seed gives other dialogues.

    Returns:
        A corpus. `Turn.kind` says what a turn did. `Turn.label` is 0 for a planted mistake, or else 1.

    Example:
        >>> len(rl.demo_corpus(dialogues=2).rollouts)
        12
    """
    rollouts = []
    for index in range(dialogues):
        played = [_play(f"demo{index:04}", agent, seed) for agent in (*AGENTS, _REFERENCE)]
        for rollout in played:
            marked = with_pivotal(rollout, lambda rollout: judge(rollout)["success"])
            score = bleu([" ".join(rollout.responses)], [" ".join(played[-1].responses)])
            rollouts.append(replace(marked, metrics=judge(rollout) | {"bleu": score}))
    return Corpus.from_rollouts(rollouts, origin=Origin(format="demo"))


def recorded_dialogues(dialogues: int) -> Corpus:
    """For a policy to imitate: one agent with a bad habit, which leaves a reward something to correct.

    As in MultiWOZ, a venue is `[name]`, which the database fills in, so no latent action has to carry it.
    """
    played = (_play(f"demo{index:04}", _RECORDED, 0, spelled=()) for index in range(dialogues))
    return Corpus.from_rollouts((replace(r, metrics=judge(r)) for r in played), origin=Origin(format="demo"))


def judge(rollout: Rollout) -> dict[str, float]:
    """Match: the last venue named fits the goal. Success: and every request was answered.

    Soft success is the share of requests answered, whatever the venue.
    """
    goal = goal_domains(rollout.goal)[_DOMAIN.name]
    said = " ".join(t.response.replace("[name]", _found(t.state)) for t in rollout.turns).lower()
    asked = set(goal["reqt"]) - {"name"}
    last = max(VENUES, key=lambda venue: said.rfind(venue.lower()))
    match = last.lower() in said and VENUES[last] == goal["info"]
    answered = len(asked.intersection(placeholders(said))) / len(asked)
    return {"success": float(match and answered == 1), "match": float(match), "soft_success": answered}


def looked_up(state: object) -> list[str]:
    """What the database tells a policy: the words in the name of the venue that the belief settles on."""
    return [f"venue {word}" for word in _found(state).lower().split()]


def _found(state: object) -> str:
    believed = state.get(_DOMAIN.name, {}) if isinstance(state, Mapping) else {}
    venues = _DOMAIN.search(tuple(believed.items())).venues
    return _DOMAIN.venues[venues[0]]["name"] if len(venues) == 1 else ""


def _play(name: str, agent: Agent, seed: int, spelled: Collection[str] = ("name",)) -> Rollout:
    rng = Random(f"{seed}:{name}:{agent.name}")
    mistakes = list[str]()
    talk = Conversation(_DOMAIN, Setting(0, True, _TRUSTING), f"{seed}:{name}", rng)
    while not talk.is_over:
        act, mistake = _act(talk, agent, may_repeat=mistakes[-1:] == [""])
        talk.say(act)
        mistakes.append(mistake)
    rollout = as_rollout(talk, agent.name, agent.name, spelled)
    turns = (
        replace(turn, kind=mistake or turn.kind, label=float(not mistake))
        for turn, mistake in zip(rollout.turns, mistakes, strict=True)
    )
    return replace(rollout, dialogue_id=name, is_reference=agent is _REFERENCE, turns=tuple(turns))


def _act(talk: Conversation, agent: Agent, may_repeat: bool) -> tuple[Act, str]:
    """What the agent says next, and which mistake that is, if any."""
    belief = talk.belief
    rng = talk.rng
    if belief.way == "name":
        if may_repeat and rng.random() < agent.needless_repeat:
            return talk.exchanges[-1].act, "needless repeat"
        asked = ((talk.meant[0].slot, ""),)
        venue = (belief.offered or belief.found.venues)[-1]
        if rng.random() < (_AVOIDANCE if asked[0][0] == agent.avoided_slot else agent.ignored_request):
            return Act("evade", asked), "ignored request"
        return Act("answer", asked, venue), ""
    act = full_act(belief, hand_written(belief, talk.mask(), rng))
    if act.kind == "offer":
        if rng.random() < agent.ignored_request / 2:
            return Act("vague"), "ignored request"
        if rng.random() < agent.wrong_venue:
            near = [i for i in range(len(VENUES)) if len(_DOMAIN.violated(i, belief.constraints)) == 1]
            return Act("offer", venue=rng.choice(near)), "wrong venue"
    return act, ""
