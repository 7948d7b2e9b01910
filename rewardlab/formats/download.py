"""Public data sets, pinned to a commit and checked against their checksums."""

import hashlib
from pathlib import Path

from rewardlab.errors import InputError, unknown
from rewardlab.files import PathLike, read_json, replacing

GITHUB = "https://raw.githubusercontent.com"
DATASETS = read_json(Path(__file__).with_name("datasets.json"))


def download(name: str, folder: PathLike | None = None, *, mirror: str = GITHUB) -> Path:
    """Fetch a data set into `folder`, by default data/NAME. Files already whole are kept."""
    import pooch

    if name not in DATASETS:
        raise unknown("data set", name, DATASETS)
    root = Path(folder or Path("data", name))
    for file, pin in DATASETS[name]["files"].items():
        target, url = root / file, f"{mirror.rstrip('/')}/{pin['path']}"
        if target.is_file() and _matches(target, pin["checksum"]):
            continue
        with replacing(target) as temporary:
            try:
                pooch.HTTPDownloader(progressbar=True, timeout=60)(url, str(temporary), None)
            except OSError as error:
                raise InputError(
                    f"Cannot fetch {url} ({type(error).__name__}). Check the network and run "
                    "the command again; finished files are kept."
                ) from None
            if not _matches(temporary, pin["checksum"]):
                raise InputError(f"{url} arrived cut or altered, and was discarded. Run the command again.")
    return root


def _matches(path: Path, checksum: str) -> bool:
    """A pin is a SHA-256, or the id that git gives the file."""
    kind, _, expected = checksum.partition(":")
    content = path.read_bytes()
    if kind == "git":
        return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() == expected
    return hashlib.sha256(content).hexdigest() == expected
