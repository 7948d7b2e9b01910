"""Public data sets, pinned to a commit and checked against their checksums."""

import hashlib
from functools import partial
from pathlib import Path

from rewardlab.errors import InputError, unknown
from rewardlab.storage.reading import PathLike, read_json
from rewardlab.storage.writing import write

GITHUB = "https://raw.githubusercontent.com"
DATASETS = read_json(Path(__file__).with_name("datasets.json"))


def download(name: str, folder: PathLike | None = None, *, mirror: str = GITHUB) -> Path:
    """Fetch a data set into `folder`, by default data/NAME. Files already whole are kept."""
    if name not in DATASETS:
        raise unknown("data set", name, DATASETS)
    root = Path(folder or Path("data", name))
    for file, pin in DATASETS[name]["files"].items():
        target, url = root / file, f"{mirror.rstrip('/')}/{pin['path']}"
        if not (target.is_file() and _matches(target, pin["checksum"])):
            write(target, partial(_fetch, url, pin["checksum"]))
    return root


def _fetch(url: str, checksum: str, path: Path) -> None:
    import pooch
    import requests

    try:
        pooch.HTTPDownloader(progressbar=True, timeout=60)(url, str(path), None)
    except requests.RequestException as error:
        raise InputError(
            f"Cannot fetch {url} ({type(error).__name__}). Check the network and run "
            "the command again; finished files are kept."
        ) from None
    if not _matches(path, checksum):
        raise InputError(f"{url} arrived cut or altered, and was discarded. Run the command again.")


def _matches(path: Path, checksum: str) -> bool:
    """A pin is a SHA-256, or the id that git gives the file."""
    kind, _, expected = checksum.partition(":")
    content = path.read_bytes()
    if kind == "git":
        return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() == expected
    return hashlib.sha256(content).hexdigest() == expected
