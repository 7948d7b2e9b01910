"""Rollouts side by side as plain HTML. All styles are inline, and follow the page's theme."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

from rewardlab.core.corpus import CALL, RESULT, Rollout, Turn
from rewardlab.core.returns import Floats, discounted_returns
from rewardlab.core.slots import describe_goal
from rewardlab.plots.colours import LINES, Scale

_RULE = "1px solid rgba(128,128,128,.3)"
_TEXT = "white-space:pre-wrap;overflow-wrap:anywhere;text-align:start;overflow-y:auto"
_PAGE = "var(--jp-layout-color0,Canvas)"
_CELL = f"vertical-align:top;text-align:left;padding:6px 8px;background:{_PAGE};max-width:none"
_LONG_GOAL = 400


@dataclass(frozen=True)
class Column:
    """A rollout with its rewards by scorer. The first scorer colours the turns."""

    rollout: Rollout
    rewards: Mapping[str, Floats]

    def shown(self, gamma: float) -> dict[str, dict[int, float]]:
        """Each scorer's return by turn number."""
        return {
            name: dict(zip(self.rollout.turn_numbers, discounted_returns(rewards, gamma), strict=True))
            for name, rewards in self.rewards.items()
        }


def parting_turn(columns: Sequence[Column]) -> int | None:
    """The turn at which the first scorer's rewards lie furthest apart. No turn earns 0."""
    rewards = [next(iter(column.shown(0).values())) for column in columns]
    gaps = {n: np.ptp([one.get(n, 0.0) for one in rewards]) for n in sorted(set().union(*rewards))}
    return max(gaps, key=gaps.__getitem__) if any(gap > 1e-6 for gap in gaps.values()) else None


def dialogue_html(columns: Sequence[Column], scales: Mapping[str, Scale], gamma: float = 0.0) -> str:
    """The goal, a legend, the transcripts, and the running totals."""
    if not columns:
        return message_html("No rollout is chosen. Pick one or more.")
    first = columns[0].rollout
    quantity = f"return, γ = {gamma:g}" if gamma else "reward"
    legends = "".join(
        _legend(f"{name}: {quantity}" if len(scales) > 1 else quantity, scale)
        for name, scale in scales.items()
    )
    return _framed(
        f'<div style="display:flex;flex-wrap:wrap;gap:4px 24px;align-items:center">'
        f'<b style="font-size:1.15em;flex:1;overflow-wrap:anywhere">'
        f"{escape(first.dialogue_id)}</b>{legends}</div>"
        f"{_goal(describe_goal(first.goal))}{_table(columns, scales, gamma)}{_running_totals(columns)}"
    )


def message_html(text: str) -> str:
    return _framed(f'<div style="padding:8px 0;opacity:.8;{_TEXT}">{escape(text)}</div>')


def words_html(effects: Sequence[tuple[str, float]]) -> str:
    """Words coloured by what each adds to its turn's reward."""
    scale = Scale.of(np.array([effect for _, effect in effects]), about_zero=True)
    chips = "".join(
        f'<span style="display:inline-block;text-align:center;margin:2px;padding:1px 4px;border-radius:3px;'
        f'background:{scale.css(effect)}">{escape(word)}<br><small>{number(effect)}</small></span>'
        for word, effect in effects
    )
    return _framed(
        f'<div style="opacity:.8">What each word adds to the reward:</div><div dir="auto">{chips}</div>'
    )


def number(value: float) -> str:
    """Two decimals, with a true minus sign, and no sign on a zero."""
    return "0.00" if abs(value) < 0.005 else f"{value:+.2f}".replace("-", "−")


def outcome_text(rollout: Rollout) -> str:
    shown = {name: value for name, value in rollout.metrics.items() if not name.startswith("soft_")}
    return ", ".join(f"{name} {value:.3g}" for name, value in shown.items())


def _framed(body: str) -> str:
    # The classes keep MathJax away from dollar signs.
    style = "font-size:13px;line-height:1.4;color:var(--jp-ui-font-color0,CanvasText)"
    return f'<div class="rewardlab tex2jax_ignore mathjax_ignore" style="{style}">{body}</div>'


def _goal(goal: str) -> str:
    text = f'<div dir="auto" style="{_TEXT};max-height:14em">{escape(goal)}</div>'
    if len(goal) > _LONG_GOAL:
        start = escape(" ".join(goal[:100].split()))
        text = f'<details><summary style="cursor:pointer">{start}…</summary>{text}</details>'
    style = "display:flex;gap:10px;margin:6px 0;padding:6px 8px;border-radius:4px;background:#80808020"
    return f'<div class="rl-goal" style="{style}"><b>Goal</b>{text}</div>' if goal else ""


def _legend(title: str, scale: Scale) -> str:
    steps = "".join(
        f'<span style="display:inline-block;width:14px;height:12px;background:{scale.css(value)}"></span>'
        for value in np.linspace(scale.low, scale.high, 9)
    )
    return (
        f'<span class="rl-legend" style="white-space:nowrap">{escape(title)}&ensp;{number(scale.low)} '
        f'<span style="display:inline-flex;vertical-align:middle;border:{_RULE}">{steps}</span> '
        f"{number(scale.high)}</span>"
    )


def _table(columns: Sequence[Column], scales: Mapping[str, Scale], gamma: float) -> str:
    parting, shown = parting_turn(columns), [column.shown(gamma) for column in columns]
    turns = [dict(zip(c.rollout.turn_numbers, c.rollout.turns, strict=True)) for c in columns]
    sticky = f"{_CELL};position:sticky;top:0;z-index:1"
    heads = "".join(
        f'<th style="{sticky};overflow-wrap:anywhere">{_swatch(i)}{escape(c.rollout.rollout_id)}'
        f'<div style="font-weight:normal;opacity:.8">{escape(_subtitle(c.rollout))}</div></th>'
        for i, c in enumerate(columns)
    )
    rows = []
    for n in sorted(set().union(*turns)):
        cells = [
            _turn(own[n], {name: by_turn[n] for name, by_turn in values.items()}, scales) if n in own else ""
            for own, values in zip(turns, shown, strict=True)
        ]
        mark = '<div class="rl-parting" style="font-size:11px;line-height:1.1"><b>◆ part most</b></div>'
        rows.append(_row(f"{n}{mark if n == parting else ''}", cells, marked=n == parting))
    if any(column.rollout.closing for column in columns):
        rows.append(_row("end", [_heard(column.rollout.closing) for column in columns]))
    return (
        f'<div style="max-height:68vh;overflow:auto">'
        f'<table style="table-layout:fixed;width:100%;margin:0;font-size:13px;'
        f'color:inherit;min-width:{60 + 230 * len(columns)}px;border-collapse:collapse">'
        f'<tr><th style="{sticky};width:44px">turn</th>{heads}</tr>{"".join(rows)}</table></div>'
    )


def _subtitle(rollout: Rollout) -> str:
    source = "" if rollout.source in rollout.rollout_id else rollout.source
    return ", ".join(filter(None, (source, outcome_text(rollout)))) or "not evaluated"


def _row(head: str, cells: Sequence[str], marked: bool = False) -> str:
    style = f"{_CELL};border-top:{_RULE}"
    edge = ";box-shadow:inset 3px 0 currentColor" if marked else ""
    return (
        f'<tr><td style="{style}{edge}">{head}</td>'
        + "".join(f'<td style="{style}">{c}</td>' for c in cells)
        + "</tr>"
    )


def _turn(turn: Turn, values: Mapping[str, float], scales: Mapping[str, Scale]) -> str:
    main = next(iter(values))
    chips = "".join(
        f'<div class="rl-reward" style="white-space:nowrap;padding:0 3px;border-radius:3px;'
        f'background:{"none" if name == main else scales[name].css(value)}">'
        f"{f'<small>{escape(name[:14])}</small> ' if len(values) > 1 else ''}<b>{number(value)}</b></div>"
        for name, value in values.items()
    )
    said = _lines(turn.response) if turn.response.strip() else '<i style="opacity:.7">(empty)</i>'
    return (
        f"{_heard(turn.user)}"
        f'<div style="display:flex;gap:8px;padding:5px 7px;border-radius:4px;border:{_RULE};'
        f'background:{scales[main].css(values[main])}">'
        f'<div class="rl-response" dir="auto" style="{_TEXT};flex:1;max-height:14em">{said}</div>'
        f'<div style="text-align:right;font-variant-numeric:tabular-nums">{chips}</div></div>'
    )


def _heard(text: str) -> str:
    return (
        f'<div dir="auto" style="{_TEXT};max-height:7em;opacity:.75;margin-bottom:3px">{_lines(text)}</div>'
        if text
        else ""
    )


def _lines(text: str) -> str:
    """Tool calls and results are set as code, under a small label."""
    lines = []
    for line in text.split("\n"):
        mark = next((mark for mark in (CALL, RESULT) if line.startswith(mark)), None)
        code = f'<span style="font:12px monospace">{escape(line.removeprefix(mark or ""))}</span>'
        lines.append(f"<b><small>{mark[1:-1].upper()}</small></b>{code}" if mark else escape(line))
    return "\n".join(lines)


def _swatch(index: int) -> str:
    return f'<span style="color:{LINES[index % len(LINES)]}">●</span> '


def _running_totals(columns: Sequence[Column]) -> str:
    """A line for each rollout; dashed for the scorers after the first."""
    curves = [
        (i, j, [-1, *column.rollout.turn_numbers], np.append(0, rewards.cumsum()))
        for i, column in enumerate(columns)
        for j, rewards in enumerate(column.rewards.values())
    ]
    last = max(turns[-1] for _, _, turns, _ in curves)
    low, high = min(y.min() for *_, y in curves), max(y.max() for *_, y in curves)

    def x_of(turn: float) -> float:
        return 46 + 324 * (turn + 1) / (last + 1)

    def y_of(total: float) -> float:
        return 78 - 70 * (total - low) / (high - low or 1)

    shapes = [f'<path d="M46 {y_of(0):.1f}H370" stroke="grey" stroke-opacity=".5"/>']
    for i, j, turns, totals in curves:
        points = " ".join(f"{x_of(x):.1f},{y_of(y):.1f}" for x, y in zip(turns, totals, strict=True))
        dashes = ' stroke-dasharray="4 3"' if j else ""
        shapes.append(
            f'<polyline points="{points}" fill="none" '
            f'stroke="{LINES[i % len(LINES)]}" stroke-width="2"{dashes}/>'
        )
    shapes += [
        f'<text x="40" y="{y_of(y) + 4:.1f}" text-anchor="end">{number(y)}</text>' for y in {low, high}
    ]
    shapes += [
        f'<text x="{x_of(n):.1f}" y="96" text-anchor="middle">{n}</text>'
        for n in range(0, last + 1, last // 10 + 1)
    ]
    shapes.append('<text x="40" y="96" text-anchor="end">turn</text>')
    key = "".join(
        f"<div>{_swatch(i)}{escape(column.rollout.rollout_id)}: "
        + ", ".join(
            f"<b>{number(rewards.sum())}</b>"
            + (f" {escape(name)}{' (dashed)' if j else ''}" if len(column.rewards) > 1 else "")
            for j, (name, rewards) in enumerate(column.rewards.items())
        )
        + "</div>"
        for i, column in enumerate(columns)
    )
    return (
        f'<div style="display:flex;flex-wrap:wrap;gap:4px 20px;padding-top:8px;border-top:{_RULE}">'
        f'<svg width="380" height="100" font-size="11" fill="currentColor" role="img">{"".join(shapes)}</svg>'
        f'<div class="rl-totals"><b>Running total</b>{key}</div></div>'
    )
