"""Tables for people: in a notebook, in Markdown, and in booktabs LaTeX."""

import re
from collections.abc import Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any

import pandas as pd

from rewardlab.data.masking import Mask
from rewardlab.errors import unknown

_BREAK = r"\\ "
_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"−": "$-$", "γ": r"$\gamma$", "λ": r"$\lambda$", "×": r"$\times$", "`": ""}
)


def with_intervals(table: pd.DataFrame, digits: int = 3) -> pd.DataFrame:
    """A figure and its interval as one column of text: `value`, `low` and `high`, or the like."""
    named = [(column[:-4], column[:-3]) for column in table if str(column).endswith("_low")]
    for name, prefix in [("value", ""), ("effect", ""), ("share", ""), *named]:
        bounds = [f"{prefix}low", f"{prefix}high"]
        if {name, *bounds} <= set(table):
            has_bounds = pd.to_numeric(table[bounds[0]], errors="coerce").notna()
            cells = [
                ("{} ({}, {})" if bounded else "{}").format(*(_cell(cell, digits) for cell in row))
                for row, bounded in zip(table[[name, *bounds]].to_numpy(), has_bounds, strict=True)
            ]
            if name == "test":  # only the chosen setting has one
                cells = [cell.replace("undefined", "") for cell in cells]
            table = table.assign(**{name: cells}).drop(columns=bounds)
    return table


def side_by_side(table: pd.DataFrame, *statistics: str) -> Any:
    """A table in `compare`'s columns, with a row for each scorer and the best in bold; or None if empty."""
    is_shown = table.groupby(["metric", "statistic"])["value"].transform("count") > 0
    if statistics:
        is_shown &= table["statistic"].isin(statistics)
    if not is_shown.any():
        return None
    rows = table[is_shown]
    is_best = rows.groupby(["metric", "statistic"])["value"].transform(_is_best)
    rows = with_intervals(rows, 2).assign(look=is_best.map({True: "font-weight: bold", False: ""}))
    pivot = partial(rows.pivot_table, index="scorer", columns=["statistic", "metric"], aggfunc="first")
    wide = (pivot(name, sort=False, fill_value="") for name in ("value", "look"))
    cells, looks = (part.rename_axis(index=None, columns=[None, None]) for part in wide)
    return _styled(cells.style.apply(lambda _: looks, axis=None), "white-space: nowrap")


def _styled(style: Any, css: str) -> Any:
    escaped = style.format_index(escape="html").format_index(escape="html", axis=1)
    return escaped.set_table_styles([{"selector": "td, th", "props": css}])


def _is_best(values: pd.Series) -> pd.Series:
    """All that print as the highest does, with two decimals."""
    return values.notna() & (values.map("{:.2f}".format) == f"{values.max():.2f}")


def by_method(table: pd.DataFrame, column: str = "value") -> pd.DataFrame:
    """A table of methods and metrics, with a column for each metric: its "value", or its "difference"."""
    table = table.dropna(subset=column)
    parts = []
    for _, rows in table.groupby("metric", sort=False):
        size = rows["value"].abs().max()
        bounds = ["low", "high"] if column == "value" else ["difference_low", "difference_high"]
        rows.loc[rows[bounds[0]] == rows[bounds[1]], bounds] = float("nan")
        parts.append(with_intervals(rows, 0 if size > 200 else 1 if size > 5 else 3))
    keys = ["method"] if column == "value" else ["method", "against"]
    wide = pd.concat(parts).pivot_table(column, keys, "metric", aggfunc="first", sort=False, fill_value="")
    return wide.rename_axis(columns=None)


def as_text(table: pd.DataFrame) -> Any:
    """A table of people's words, whole, aligned left and without credentials. An empty one shows nothing."""
    if table.empty:
        return None
    style = table.map(Mask().value).style.format(escape="html", precision=2, na_rep="").hide()
    styled = _styled(style, "text-align: left; vertical-align: top")
    return styled.set_table_attributes('class="tex2jax_ignore mathjax_ignore"')


def rates(table: pd.DataFrame, by: str) -> Any:
    """For display: findings `by` a tag, with a column of rates and their intervals for each of its values."""
    cells = [f"{row.rate:.0%} ({row.rate_low:.0%} to {row.rate_high:.0%})" for row in table.itertuples()]
    wide = table.assign(cell=cells).pivot_table("cell", "finding", by, aggfunc="first", sort=False)
    return as_text(wide.reset_index())


def to_markdown(table: pd.DataFrame) -> str:
    header, *body = (
        [_bold(cell, re.sub(r"([\\`*|<>\[\]$~&]|\b_|_\b)", r"\\\1", cell), "**%s**") for cell in row]
        for row in _rows(table)
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *body))


def to_latex(table: Any, columns: Sequence[str] | None = None, *, intervals: bool = False) -> str:
    """A `tabular` that needs `\\usepackage{booktabs}`. Three measures without intervals fit a paper's column.

    Args:
        table: That of `compare_methods`, which gets a row for each method and the best in bold; or any other
            DataFrame, with the names of its rows.
        columns: The measures or columns to keep, in order; by default all.
        intervals: Whether to give the 95% intervals, and the paired differences.
    """
    table, row_names = _flat(table if isinstance(table, pd.DataFrame) else table.data)
    is_of_methods = {"data", "method", "metric", "value"} <= set(table)
    known = list(dict.fromkeys(table["metric"] if is_of_methods else table.columns))
    if missing := [name for name in columns or () if name not in known]:
        raise unknown("column", missing[0], known)
    if is_of_methods:
        chosen = pd.concat(table[table["metric"] == name] for name in columns or known)
        table = methods_by_measures(chosen, intervals)
    else:
        table = with_intervals(table) if intervals else table.drop(columns=["low", "high"], errors="ignore")
        table = table[list(dict.fromkeys([*row_names, *(columns or table.columns)]))]
    header, *body = (list(map(_latex_cell, row)) for row in _rows(table))
    if is_of_methods and not intervals:  # a measure's name takes two lines
        broken = [name.replace(" ", _BREAK, 1) for name in header]
        header = [rf"\shortstack[l]{{{name}}}" if _BREAK in name else name for name in broken]
    top, *lines = (" & ".join(row) + r" \\" for row in (header, *body))
    is_numeric = map(pd.api.types.is_numeric_dtype, with_intervals(table).dtypes)
    aligns = "".join("r" if is_number else "l" for is_number in is_numeric)
    opening = [rf"\begin{{tabular}}{{{aligns}}}", r"\toprule", top, r"\midrule"]
    return "\n".join([*opening, *lines, r"\bottomrule", r"\end{tabular}", ""])


def _flat(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The table with one line of headings, and its rows' names as columns; and those columns."""
    if table.columns.nlevels > 1:
        table = table.set_axis([": ".join(filter(None, map(str, names))) for names in table.columns], axis=1)
    if not any(table.index.names) and pd.api.types.is_integer_dtype(table.index):  # they only count the rows
        return table, []
    names = [name or " " * (level + 1) for level, name in enumerate(table.index.names)]
    table = table.drop(columns=names, errors="ignore")
    return table.rename_axis(names).reset_index(), names


def _latex_cell(cell: str) -> str:
    escaped = _bold(cell, cell.translate(_LATEX), r"\textbf{%s}")
    return rf"{{\scriptsize {escaped}}}" if isinstance(cell, Small) else escaped


def _rows(table: pd.DataFrame) -> list[list[str]]:
    table = with_intervals(table)
    return [list(map(_whole_cell, row)) for row in (table.columns, *table.itertuples(index=False))]


def _whole_cell(value: object) -> str:
    """A small number, such as a learning rate, keeps its digits."""
    is_small = isinstance(value, float) and 0 < abs(value) < 0.01
    return f"{value:.3g}".replace("-", "−") if is_small else _cell(value)


def _cell(value: object, digits: int = 3) -> str:
    if isinstance(value, Bold | Small):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        return "undefined" if value != value else f"{value:z.{digits}f}".replace("-", "−")
    return " ".join(str(value).split())


class Bold(str):
    """A cell to be set in bold."""


class Small(str):
    """A cell to be set in small type."""


def methods_by_measures(table: pd.DataFrame, intervals: bool = True) -> pd.DataFrame:
    """The table of `compare_methods` for a paper: the best in bold, and then the paired differences."""
    rows: dict[str, dict[str, str]] = {}
    if not intervals:
        table = table.assign(low=None, high=None, against="")
    for (data, metric), of_measure in table.groupby(["data", "metric"], sort=False):
        column = f"{data}: {metric}" if data else metric
        shown = with_intervals(of_measure, 2).replace(r"^undefined.*", "–", regex=True)
        for name in filter(None, shown.get("baseline", ())):
            rows.setdefault("which is", {})[column] = Small(name)
        best = _is_best(of_measure["value"])
        for method, cell, is_best in zip(of_measure["method"], shown["value"], best, strict=True):
            rows.setdefault(method, {})[column] = Bold(cell) if is_best else cell
        for line in shown[of_measure["against"] != ""].itertuples() if "difference" in of_measure else ():
            rows.setdefault(f"{line.method} − {line.against}", {})[column] = line.difference
    names = sorted(rows, key=lambda name: name not in set(table["method"]))
    columns = list(dict.fromkeys(column for name in names for column in rows[name]))
    wide = [["method", *columns]]
    wide += [[name, *(rows[name].get(column, "–") for column in columns)] for name in names]
    if len(columns) > max(4, len(names)):  # then the measures go down the page
        wide = [list(row) for row in zip(*wide, strict=True)]
        wide[0][0] = "measure"
    return pd.DataFrame(wide[1:], columns=wide[0], dtype=object)


def _bold(cell: str, escaped: str, form: str) -> str:
    return form % escaped if isinstance(cell, Bold) else escaped
