"""Discounted returns, as tables and files."""

import re
from functools import partial
from pathlib import Path

from rewardlab.data import Scores
from rewardlab.data.scores import turn_table, with_returns
from rewardlab.errors import InputError, unknown
from rewardlab.files.reading import PathLike
from rewardlab.files.writing import as_path, write, write_csv, write_json_lines

FORMATS = ("parquet", "csv", "jsonl", "trl", "caspi")


def export_returns(
    scores: Scores,
    path: PathLike,
    *,
    gamma: float | None = None,
    format: str | None = None,
    with_advantages: bool = False,
    keep_outcome: bool | None = None,
    lam: float = 1.0,
) -> Path:
    """Write each turn's reward and discounted return to a file, with its text unmasked.

    Args:
        scores: The rewards.
        path: The file. With `format="caspi"`, a folder will do.
        gamma: The discount. By default it is 0.9, or 1 with advantages. CASPI's file name states it.
        format: "parquet", "csv", "jsonl", "trl" or "caspi"; by default the path's suffix. In a CSV, text that
            a spreadsheet would run as a formula gets a leading `'`. "trl" is JSON Lines with `prompt` and
            `completion` as messages, and a `label` that is true for a positive advantage.
        with_advantages: Whether to write the table of `advantages`.
        keep_outcome, lam: As in `advantages`. Plain returns keep the outcome only if `keep_outcome=True`.

    Example:
        >>> scores = rl.score(lambda rollout: 1, rl.demo_corpus(dialogues=2))
        >>> rl.export_returns(scores, getfixture("tmp_path") / "returns.csv").name
        'returns.csv'
    """
    path = as_path(path)
    if named := re.fullmatch(r"fn_Gs_\d+_([\d.]+)_\w+\.json", path.name):
        if gamma not in (None, float(named[1])):
            stated = f"The name {path.name} says that γ is {named[1]}"
            raise InputError(f"{stated}, and gamma is {gamma}. Change one of them.")
        gamma = float(named[1])
    if gamma is None:
        gamma = 1.0 if with_advantages else 0.9
    format = format or ("caspi" if path.name.startswith("fn_Gs_") else path.suffix.lower()[1:])
    if format not in FORMATS:
        raise InputError(f"{path}: {unknown('export format', format, FORMATS)}")
    if with_advantages and format == "caspi":
        raise InputError(
            "CASPI's trainer multiplies its likelihood loss by the file's numbers, so they cannot be "
            "advantages, which are often negative. Leave with_advantages out, or choose another format."
        )
    if lam != 1 and not with_advantages:
        raise InputError("lam has an effect only on advantages. Pass with_advantages=True, or leave lam out.")
    if format == "caspi":
        from rewardlab.export.forms import write_for_caspi

        return write_for_caspi(_with_outcome_kept(scores) if keep_outcome else scores, path, gamma)
    if with_advantages or format == "trl":
        from rewardlab.export.advantages import advantages

        keep_outcome = keep_outcome if with_advantages else bool(keep_outcome)
        table = advantages(scores, gamma=gamma, keep_outcome=keep_outcome, lam=lam)
    else:
        table = with_returns(_with_outcome_kept(scores) if keep_outcome else scores, gamma)
    if format == "trl":
        from rewardlab.export.forms import write_for_trl

        return write_for_trl(scores, table, path)
    table = table.assign(**turn_table(scores)[["user", "response"]])  # a trainer needs the text as it is
    if format == "jsonl":
        return write_json_lines(path, table.to_dict("records"))  # DataFrame.to_json would round
    return write_csv(table, path) if format == "csv" else write(path, partial(table.to_parquet, index=False))


def _with_outcome_kept(scores: Scores) -> Scores:
    from rewardlab.export.advantages import paying, redistribution

    return paying(scores, redistribution(scores, True))
