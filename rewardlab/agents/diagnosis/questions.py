"""The user's own behaviours: a function of a rollout, or a table such as a language-model judge writes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from rewardlab.agents.steps.behaviours import Behaviour, Sighting, Subject
from rewardlab.agents.steps.step import Profile, Step
from rewardlab.data import Corpus, Key, Notes, Rollout
from rewardlab.data.formats.fields import names_in, standardize
from rewardlab.data.formats.files import SUFFIXES
from rewardlab.data.formats.joins import RolloutIndex, read_table
from rewardlab.data.formats.records import Record, as_number
from rewardlab.errors import InputError, listing
from rewardlab.runs.functions import function, function_name

Questions = Any  # a function, a table or its path; or a list of those; or a mapping of names to those

_CATEGORY_COLUMNS = ("behaviour", "behavior", "category", "finding", "label", "name")
_ID_COLUMNS = ("dialogue_id", "rollout_id", "id", "turn", "step")


def own_behaviours(questions: Questions, corpus: Corpus) -> list[Behaviour]:
    if questions is None:
        return []
    if isinstance(questions, Mapping):
        named = list(questions.items())
    else:
        is_list = isinstance(questions, list | tuple) and not any(isinstance(x, Mapping) for x in questions)
        named = [("", question) for question in (questions if is_list else [questions])]
    behaviours = []
    for name, question in named:
        if isinstance(question, str) and ":" in question and not question.lower().endswith(SUFFIXES):
            question = function(question)
        if callable(question):
            title = name or function_name(question).replace("_", " ")
            behaviours.append(_of_function(title, question, corpus))
        elif isinstance(question, str | PathLike | pd.DataFrame | list):
            behaviours += _of_table(name, question, corpus)
        else:
            advice = "Give a function of a rollout, or a table."
            raise InputError(f"The behaviour {name!r} is {question!r:.60}. {advice}")
    return behaviours


def _behaviour(name: str, answers: Mapping[Key, Sequence[Sighting]], is_complete: bool) -> Behaviour:
    """Unless the answers are complete, a rollout without one was not judged, and counts neither way."""

    def look(rollout: Rollout, steps: Sequence[Step], profile: Profile) -> Sequence[Sighting]:
        return answers.get(rollout.key, ())

    sentence = name.replace("{", "{{").replace("}", "}}")
    judged = None if is_complete else frozenset(answers)
    return Behaviour(f"own: {name}", (f"{sentence}: {{value}}", sentence), look, True, True, judged)


def _of_function(name: str, question: Callable[[Rollout], Any], corpus: Corpus) -> Behaviour:
    """It answers for the rollout or, in a list, for each turn: True, False, None or a category.

    None means "not judged" if it ever says False, and otherwise no.
    """
    answered: dict[Key, list[Sighting]] = {}
    says_no = False
    for rollout in corpus.rollouts:
        answer = question(rollout)
        answers: dict[int | None, Any] = {None: answer}
        if isinstance(answer, list | tuple | np.ndarray) and len(answer) == len(rollout.turns):
            answers = dict(enumerate(answer))
        given = {turn: one for turn, one in answers.items() if not (np.ndim(one) == 0 and pd.isna(one))}
        if not all(isinstance(one, str) or (np.isscalar(one) and one in (0, 1)) for one in given.values()):
            raise InputError(
                f"The behaviour {name!r} gave {answer!r:.80} for {rollout.key}. Return True, False or a "
                f"category, or a list of those for its {len(rollout.turns)} turns."
            )
        says_no |= not all(given.values())
        if given:
            shown = {turn: value if isinstance(value, str) else "" for turn, value in given.items() if value}
            answered[rollout.key] = [(Subject(value=value), turn) for turn, value in shown.items()]
    return _behaviour(name, answered, is_complete=not says_no)


def _of_table(name: str, table: Any, corpus: Corpus) -> Iterator[Behaviour]:
    """A row names a rollout and perhaps a turn, with a column of categories or with columns of yes and no."""
    raw, source = read_table(table, "behaviours", Notes())
    rows = standardize(raw, {}, source)
    index = RolloutIndex(corpus)
    columns = [name for name in names_in(rows) if name not in _ID_COLUMNS]
    flags = [key for key in columns if all(_is_flag(row.values.get(key)) for row in rows)]
    category = next((key for key in _CATEGORY_COLUMNS if key in columns and key not in flags), None)
    if not (category or flags or name):
        need = "a column called category, or columns of yes and no"
        raise InputError(f"{source} needs {need}. It has: {listing(columns)}.")
    named = [(rollout, row) for row in rows if (rollout := index.find(row.values, row.place))]
    if rows and not named:
        raise InputError(f"No row of {source} names a rollout here. Check dialogue_id and rollout_id.")

    def answers(answer: Callable[[Record], object]) -> dict[Key, list[Sighting]]:
        given: dict[Key, list[Sighting]] = {}
        for rollout, row in named:
            if (shows := answer(row)) is not None:
                sightings = given.setdefault(rollout.key, [])
                sightings += [(Subject(), index.turn(rollout, row.values, row.place))] if shows else []
        return given

    if flags and not category:
        for flag in flags:
            yield _behaviour(name if name and len(flags) == 1 else flag, answers(partial(_flag, flag)), False)
        return
    categories = dict.fromkeys(row.text(category or "") for _, row in named)
    for text in filter(None, categories) if category else [""]:
        # With one category alone, the table is a list of where that occurs.
        shown = answers(partial(_has_category, category, text))
        yield _behaviour(": ".join(filter(None, (name, text))), shown, is_complete=len(categories) == 1)


def _flag(column: str, row: Record) -> float | None:
    return as_number(row.values.get(column), column, row.place)


def _has_category(column: str | None, text: str, row: Record) -> bool:
    return row.text(column or "") == text


def _is_flag(value: Any) -> bool:
    try:
        return as_number(value, "", "", decimal_comma=True) in (0, 1, None)
    except InputError:
        return False
