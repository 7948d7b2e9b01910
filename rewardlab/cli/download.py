"""Public data sets, pinned to a commit and checked against their checksums."""

import hashlib
from pathlib import Path
from statistics import mean

import pandas as pd
import pooch

from rewardlab.agents.readers.workbench import build_workbench
from rewardlab.errors import InputError, unknown
from rewardlab.files.reading import PathLike, read_json, read_text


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


GITHUB = "https://raw.githubusercontent.com"
DATASETS = read_json(Path(__file__).with_name("datasets.json"))
_BUILDERS = {"workbench": build_workbench, "uss": build_uss}


def download(name: str, folder: PathLike | None = None, *, mirror: str = GITHUB) -> Path:
    """Fetch a data set into `folder`, by default data/NAME, and return what to load. Whole files are kept."""
    if name not in DATASETS:
        raise unknown("data set", name, DATASETS)
    root = Path(folder or Path("data", name))
    fetch = pooch.HTTPDownloader(progressbar=True, timeout=60)
    pooch.get_logger().setLevel("WARNING")
    for file, pin in DATASETS[name]["files"].items():
        target = root / file
        url = f"{mirror.rstrip('/')}/{pin['path']}"
        # pooch checks a SHA-256. Where only git's id of a file is known, it is checked here.
        kind, _, expected = pin["checksum"].partition(":")
        known = None if kind == "git" else pin["checksum"]
        try:
            pooch.retrieve(url, known, target.name, target.parent, downloader=fetch)
            is_whole = kind != "git" or _git_id(target.read_bytes()) == expected
        except OSError as error:
            raise InputError(
                f"Cannot fetch {url} into {root} ({type(error).__name__}). Check the network and "
                "the disk, and run the command again; finished files are kept."
            ) from None
        except ValueError:
            is_whole = False
        if not is_whole:
            target.unlink(missing_ok=True)
            raise InputError(f"{url} arrived cut or altered, and was discarded. Run the command again.")
    return _BUILDERS[name](root) if name in _BUILDERS else root


def _git_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
