"""HTML from the templates in `plots/templates`. Whatever they are given is escaped."""

import re
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup, escape


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("rewardlab", "plots/templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.html").render(values)


def macros(template: str, **values: Any) -> Any:
    """A template's macros, as functions."""
    return _environment().get_template(f"{template}.html").make_module(values)


def number(value: float) -> str:
    """Two decimals, with a true minus sign, and no sign on a zero."""
    return "0.00" if abs(value) < 0.005 else f"{value:+.2f}".replace("-", "−")


def with_code(text: str) -> Markup:
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))
