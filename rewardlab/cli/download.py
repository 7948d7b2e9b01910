"""Public data sets, pinned to a commit and checked against their checksums."""

import hashlib
from pathlib import Path

from rewardlab.agents.readers.workbench import build_workbench
from rewardlab.cli.uss import build_uss
from rewardlab.data.files.reading import PathLike, read_json
from rewardlab.errors import InputError, unknown

GITHUB = "https://raw.githubusercontent.com"
DATASETS = read_json(Path(__file__).with_name("datasets.json"))
_BUILDERS = {"workbench": build_workbench, "uss": build_uss}


def download(name: str, folder: PathLike | None = None, *, mirror: str = GITHUB) -> Path:
    """Fetch a data set into `folder`, by default data/NAME, and return what to load. Whole files are kept."""
    import pooch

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
