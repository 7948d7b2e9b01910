"""A conversation in words: as a rollout for a corpus, and as text for people."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from random import Random

from rewardlab.data import Rollout, Turn
from rewardlab.data.multiwoz.slots import describe_goal
from rewardlab.data.simulator.acts import Act, Utterance
from rewardlab.data.simulator.conversation import Conversation
from rewardlab.data.simulator.domain import ANY, Domain

QUESTIONS = {
    "food": (
        "What kind of food would you like?",
        "Do you have a cuisine in mind?",
        "And what do you feel like eating?",
    ),
    "area": (
        "Which part of town suits you?",
        "Where would you like to eat?",
        "Is there an area that you prefer?",
    ),
    "price": (
        "What price range are you thinking of?",
        "How much would you like to spend?",
        "Do you have a budget in mind?",
    ),
}
ANSWERS = {
    "food": ("I fancy {} food.", "Something {}, please.", "Let's go for {}."),
    "area": ("The {}, please.", "Somewhere in the {}.", "I'm staying in the {}."),
    "price": ("Something {}.", "Make it {}, please.", "I was thinking {}."),
}
REQUESTS = {
    "phone": ("What's their phone number?", "How can I call them?", "Could I have the number, please?"),
    "address": ("Where exactly is it?", "What's the address?", "Which street is it on?"),
    "postcode": ("What's the postcode?", "I need the postcode for the taxi.", "Do you have their postcode?"),
}
DETAILS = {
    "phone": ("Their number is [phone].", "You can call them on [phone].", "Of course, it's [phone]."),
    "address": ("You'll find them at [address].", "The address is [address].", "They are at [address]."),
    "postcode": (
        "The postcode is [postcode].",
        "Certainly, it's [postcode].",
        "Their postcode is [postcode].",
    ),
}
EVASIONS = (
    "It's a very popular place.",
    "I'm sure you'll enjoy it.",
    "They have had some lovely reviews.",
    "Is there anything else I can do for you?",
)
VAGUE_OFFERS = ("I know just the place.", "There are several of those.", "That should be easy to find.")
IMPATIENCE = ("You said that already.", "Yes, I heard.", "I know.")
THANKS = ("That's all, thanks.", "Thank you, goodbye.", "That will do. Bye!")
GOODBYES = ("Enjoy your meal!", "You're welcome. Goodbye!", "Have a lovely evening.", "Glad to help. Bye!")

_OPENINGS = (
    "I'm looking for {}.",
    "Hello, can you find me {}?",
    "We need {} for tonight.",
    "Could you recommend {}?",
)
_OFFERS = (
    "{venue} is {kind}.",
    "How about {venue}? It's {kind}.",
    "I'd suggest {venue}, {kind}.",
    "You could try {venue}, which is {kind}.",
)
_INDIFFERENCE = ("I don't mind about the {}.", "Any {} will do.")
_PLAIN = {
    "hello": ("Hello.", "Hi, can you help me?"),
    "affirm": ("Yes.", "That's right."),
    "negate": ("No.", "No, not that."),
    "alternatives": ("Is there anywhere else?", "What else do you have?"),
    "bye": THANKS,
}
_STOCK = {
    "vague": VAGUE_OFFERS,
    "evade": EVASIONS,
    "more": ("Can I help with anything else?", "Is there anything more that you need?"),
    "bye": GOODBYES,
    "empty": ("",),
}
_KINDS = {"request": "question", "bye": "goodbye", "more": "request more"}


def user_words(meant: Utterance, domain: Domain, is_opening: bool, rng: Random) -> str:
    if is_opening and meant[0].kind == "inform":
        return rng.choice(_OPENINGS).format(_kind_of_place({item.slot: item.value for item in meant}, domain))
    sentences = []
    for kind, slot, value in meant:
        if kind == "request":
            sentences.append(rng.choice(REQUESTS.get(slot, [f"What is the {slot}?"])))
        elif kind != "inform":
            sentences.append(rng.choice(_PLAIN[kind]))
        elif value == ANY:
            sentences.append(rng.choice(_INDIFFERENCE).format(slot))
        else:
            answers = ANSWERS.get(slot)
            sentence = rng.choice(answers).format(value) if answers else f"The {slot} should be {value}."
            sentences.append(sentence)
    return " ".join(sentences)


def system_words(act: Act, domain: Domain, spelled: Collection[str], rng: Random) -> str:
    """A venue's name and details are placeholders, except those `spelled` out."""
    if act.kind in _STOCK:
        return rng.choice(_STOCK[act.kind])
    if act.kind in ("no match", "no other"):
        place = _kind_of_place(dict(act.pairs), domain)
        return f"Sorry, I cannot find {place}{' besides that one' if act.kind == 'no other' else ''}."
    if act.venue is None:
        slot = act.slots[0]
        values = ["any" if value == ANY else value for _, value in act.pairs]
        if act.kind == "request":
            return rng.choice(QUESTIONS.get(slot, [f"Which {slot} would you like?"]))
        return f"For the {slot}, did you say {' or '.join(values)}?"

    venue = domain.venues[act.venue]
    if act.kind == "offer":
        place = _kind_of_place({slot: venue[slot] for slot in domain.slots if slot in venue}, domain)
        return rng.choice(_OFFERS).format(venue=venue["name"] if "name" in spelled else "[name]", kind=place)
    sentences = []
    for slot in act.slots:
        sentence = rng.choice(DETAILS.get(slot, [f"The {slot} is [{slot}]."]))
        sentence = sentence.replace(f"[{slot}]", venue.get(slot, "")) if slot in spelled else sentence
        sentences.append(sentence if slot in venue else f"Sorry, their [{slot}] is not listed.")
        if slot in spelled:
            sentences[-1] = sentences[-1].replace(f"[{slot}]", slot)
    return " ".join(sentences)


def _kind_of_place(values: Mapping[str, str], domain: Domain) -> str:
    """For instance "an expensive Thai restaurant in the north"."""
    rest = {slot: value for slot, value in values.items() if value != ANY}
    words = [rest.pop("price", ""), rest.pop("food", "").title(), domain.name]
    place = " ".join(filter(None, words)) + (f" in the {rest.pop('area')}" if "area" in rest else "")
    place += " with " * bool(rest) + " and ".join(f"{slot} {value}" for slot, value in rest.items())
    return f"{'an' if place[0].lower() in 'aeiou' else 'a'} {place}"


def as_rollout(talk: Conversation, name: str, source: str = "", spelled: Collection[str] = ()) -> Rollout:
    """A venue's name and details are placeholders, except those `spelled` out.

    The user's words depend on the dialogue alone, so that its rollouts line up.
    """
    domain = talk.domain
    goal = talk.user.goal
    turns = []
    acts = [None, None, *(exchange.act for exchange in talk.exchanges)]
    for index, (meant, heard, belief, act) in enumerate(talk.exchanges):
        user = user_words(meant, domain, not index, Random(f"{talk.dialogue}:{meant}"))
        if index > 1 and acts[index] == acts[index + 1]:
            user = f"{Random(f'{talk.dialogue}:{index}').choice(IMPATIENCE)} {user}"
        if heard != meant:
            user += f" (heard: {', '.join(' '.join(filter(None, item)) for item in heard)})"
        response = system_words(act, domain, spelled, Random(f"{talk.dialogue}:{name}:{act}"))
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
    said = user_words(talk.meant, talk.domain, not rollout.turns, rng)
    return "\n".join([*lines, f"User    {said}"])
