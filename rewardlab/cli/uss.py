"""USS (Sun et al. 2021), from its own text files to tables of messages."""

from pathlib import Path
from statistics import mean

import pandas as pd

from rewardlab.data.files.reading import read_text


def build_uss(root: Path) -> Path:
    """Write mwoz.csv and redial.csv beside the downloaded files, and return the first."""
    for name in ("ReDial", "MWOZ"):
        table = root / f"{name.lower()}.csv"
        messages_of(root / f"{name}.txt").to_csv(table, index=False)
    return table


def messages_of(path: Path) -> pd.DataFrame:
    """A row for each message. Ratings are the raters' means. A user's row rates the reply before it."""
    rows = []
    for number, block in enumerate(filter(str.strip, read_text(path).replace("\r", "").split("\n\n"))):
        *messages, overall = (line.split("\t") for line in block.strip("\n").split("\n"))
        for speaker, text, act, ratings, *_ in messages:
            rows.append((f"{path.stem}-{number}", speaker, text, act, _mean(ratings), _mean(overall[3])))
    return pd.DataFrame(rows, columns=["conversation_id", "speaker", "text", "kind", "turn_label", "rating"])


def _mean(ratings: str) -> float | None:
    return round(mean(map(int, ratings.split(","))), 3) if ratings else None
