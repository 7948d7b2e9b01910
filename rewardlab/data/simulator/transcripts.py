"""A conversation as a rollout for a corpus, and as text for people."""

from collections.abc import Collection
from dataclasses import replace
from random import Random

from rewardlab.data.multiwoz.slots import describe_goal
from rewardlab.data.rollouts import Rollout
from rewardlab.data.simulator import phrases
from rewardlab.data.simulator.conversation import Conversation
from rewardlab.data.turns import Turn

_KINDS = {"request": "question", "bye": "goodbye", "more": "request more"}


def as_rollout(talk: Conversation, name: str, source: str = "", spelled: Collection[str] = ()) -> Rollout:
    """A venue's name and details are placeholders, except those `spelled` out.

    The user's words depend on the dialogue alone, so that its rollouts line up.
    """
    domain = talk.domain
    goal = talk.user.goal
    turns = []
    acts = [None, None, *(exchange.act for exchange in talk.exchanges)]
    for index, (meant, heard, belief, act) in enumerate(talk.exchanges):
        user = phrases.user_words(meant, domain, not index, Random(f"{talk.dialogue}:{meant}"))
        if index > 1 and acts[index] == acts[index + 1]:
            user = f"{Random(f'{talk.dialogue}:{index}').choice(phrases.IMPATIENCE)} {user}"
        if heard != meant:
            user += f" (heard: {', '.join(' '.join(filter(None, item)) for item in heard)})"
        response = phrases.system_words(act, domain, spelled, Random(f"{talk.dialogue}:{name}:{act}"))
        state = {domain.name: dict(belief.constraints)}
        turns.append(Turn(user=user, response=response, state=state, kind=_KINDS.get(act.kind, act.kind)))
    requests = [*(["name"] if "name" not in spelled else []), *goal.requests]
    info = {slot: goal.cared[slot] for slot in domain.slots if slot in goal.cared}
    metrics = {"success": float(talk.success), "turns": float(len(turns))} if talk.is_over else {}
    rollout = Rollout(dialogue_id=talk.dialogue, rollout_id=name, source=source, turns=tuple(turns))
    return replace(rollout, goal={domain.name: {"info": info, "reqt": requests}}, metrics=metrics)


def as_text(talk: Conversation) -> str:
    rollout = as_rollout(talk, "0", spelled=("name", *talk.domain.details))
    lines = [f"Goal    {describe_goal(rollout.goal)}"]
    for turn in rollout.turns:
        lines += [f"User    {turn.user}", f"System  {turn.response}"]
    if talk.is_over:
        outcome = "Success" if talk.success else "Failure"
        return "\n".join([*lines, f"{outcome} in {len(rollout.turns)} turns"])
    rng = Random(f"{talk.dialogue}:{talk.meant}")
    said = phrases.user_words(talk.meant, talk.domain, not rollout.turns, rng)
    return "\n".join([*lines, f"User    {said}"])
