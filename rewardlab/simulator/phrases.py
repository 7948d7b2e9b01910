"""The words of the restaurant dialogues."""

from collections.abc import Mapping
from random import Random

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


def opening(constraints: Mapping[str, str], rng: Random) -> str:
    return rng.choice(_OPENINGS).format(_kind_of_place(constraints))


def offer(venue: str, values: Mapping[str, str], rng: Random) -> str:
    return rng.choice(_OFFERS).format(venue=venue, kind=_kind_of_place(values))


def _kind_of_place(values: Mapping[str, str]) -> str:
    """For instance "an expensive Thai restaurant in the north"."""
    words = [values.get("price"), values.get("food", "").title(), "restaurant"]
    place = " ".join(filter(None, words)) + (f" in the {values['area']}" if "area" in values else "")
    return f"{'an' if place[0].lower() in 'aeiou' else 'a'} {place}"
