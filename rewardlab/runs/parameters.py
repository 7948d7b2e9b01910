"""A notebook's parameters: read from its tagged cell, and checked before anything runs.

papermill alone only warns of an unknown name, and reads `false` as text and `007` as 7.
"""

import ast
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from rewardlab.errors import InputError, unknown
from rewardlab.files.reading import read_json

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the notebooks inside the package; a checkout has them beside it.
NOTEBOOKS = _PACKAGE / "notebooks" if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent / "notebooks"

_INJECTED = "# Parameters\n"  # how the cell starts that papermill puts after the parameters
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number"}
_KINDS |= {list: 'a list, such as \'["a", "b"]\'', dict: "a mapping, such as '{\"name\": 1}'"}


def defaults_of(notebook: Path) -> dict[str, Any]:
    content = read_json(notebook)
    if not isinstance(content, dict) or "cells" not in content:
        raise InputError(f"{notebook} is not a notebook.")
    defaults: dict[str, Any] = {}
    for cell in content["cells"]:
        if "parameters" in cell["metadata"].get("tags", ()):
            try:
                lines = _assignments("".join(cell["source"]))
                defaults |= {name: ast.literal_eval(value) for name, value in lines}
            except (SyntaxError, ValueError):
                rule = "its parameters cell must hold only `name = literal` lines"
                raise InputError(f"{notebook}: {rule}.") from None
    return defaults


def _assignments(source: str) -> Iterator[tuple[str, ast.expr]]:
    for line in ast.parse(source).body:
        if isinstance(line, ast.Assign | ast.AnnAssign) and line.value:
            yield ast.unparse(line.targets[0] if isinstance(line, ast.Assign) else line.target), line.value


def refuse_unknown_parameters() -> None:
    """In a kernel under plain papermill, which would go on with the default of a misspelt parameter."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    for declaring, injected in pairwise(shell.history_manager.input_hist_parsed if shell else ()):
        if injected.startswith(_INJECTED) and "out" in (declared := dict(_assignments(declaring))):
            for name in sorted(dict(_assignments(injected)).keys() - declared.keys()):
                raise unknown("parameter", name, declared)


def typed(given: Mapping[str, str], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Command-line text as values of the kind that each default has."""
    for name in given:
        if name not in defaults:
            raise unknown("parameter", name, defaults)
    return {name: _value(name, text, defaults[name]) for name, text in given.items()}


def retyped(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Of the values that plain papermill made of its command line, those that `typed` reads otherwise."""
    texts = {}
    for name, default in defaults.items():
        value = given.get(name)
        if isinstance(default, str) and isinstance(value, float | bool):  # 1.10 is 1.1 by now
            advice = "With papermill, give it with -r."
            raise InputError(f"The parameter {name} must be text, not {value}. {advice}")
        if isinstance(value, str | int | float):
            texts[name] = str(value)
    return typed(texts, defaults)


def _value(name: str, text: str, default: object) -> Any:
    kind = type(default)
    if kind is str and not (name == "data" and text.startswith("[") and not Path(text).exists()):
        return text
    value = _parsed(text)
    if kind is str:
        return [str(item) for item in value] if isinstance(value, list) else text
    if kind is list and not text.lstrip().startswith("["):
        return [text]
    if kind is float and type(value) is int:
        return float(value)
    if default is not None and type(value) is not kind:
        raise InputError(f"The parameter {name} must be {_KINDS.get(kind, kind.__name__)}, not {text!r}.")
    return value


def _parsed(text: str) -> Any:
    """A Python or JSON literal, in which bare words are text: `[runs/a, runs/b]`, `{loss: mine:loss}`."""
    with suppress(SyntaxError, ValueError, TypeError):
        return ast.literal_eval(text.strip())
    if text.lstrip().startswith(("[", "{")):
        with suppress(yaml.YAMLError, TypeError, RecursionError):
            return _of_node(yaml.compose(text, yaml.BaseLoader))
    return _WORDS.get(text.strip().lower(), text)


def _of_node(node: yaml.Node) -> Any:
    """YAML only finds the brackets and commas. It would read `no` as false, and `007` as 7."""
    if isinstance(node, yaml.SequenceNode):
        return list(map(_of_node, node.value))
    if isinstance(node, yaml.MappingNode):
        return {key.value: _of_node(item) for key, item in node.value}
    is_quoted = getattr(node, "style", None)
    return node.value if is_quoted else _parsed(node.value)


def with_values(source: str, values: Mapping[str, Any]) -> str:
    """A parameters cell with these values in place of its defaults. Its comments stay."""
    lines = source.encode().splitlines()
    for name, old in reversed(list(_assignments(source))):
        if name in values and old.end_lineno:
            before = lines[old.lineno - 1][: old.col_offset]
            after = lines[old.end_lineno - 1][old.end_col_offset :]
            lines[old.lineno - 1 : old.end_lineno] = [before + repr(values[name]).encode() + after]
    return b"\n".join(lines).decode()
