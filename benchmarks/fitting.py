"""The linear model's time beside the network's, on MultiWOZ: python -m benchmarks.fitting"""

import torch  # noqa: F401  (no fit is charged for importing it)

import rewardlab as rl
from benchmarks.common import MULTIWOZ, SPLIT, save_tables, seconds

if __name__ == "__main__":
    loaded = []
    loading = {
        "all tasks": seconds(lambda: loaded.append(rl.load_corpus(MULTIWOZ))),
    }
    train, valid, _ = loaded[0].split_by(SPLIT)
    fits = {
        "the first linear fit, with its features": {},
        "another penalty": {"regularization": 100.0},
        "another label": {"label": {"success": 1, "match": 1, "bleu": 0.02}},
        "another loss": {"loss": "listmle"},
        "the network": {"kind": "neural"},
    }
    taken = {
        name: seconds(lambda given: rl.train(train, valid, quiet=True, **given), given)
        for name, given in fits.items()
    }
    rows = [{"what": f"loading {name}", "time": f"{time:.1f} s"} for name, time in loading.items()]
    rows += [
        {
            "what": name,
            "time": f"{time:.1f} s",
            "speed against the network": f"{taken['the network'] / time:.0f}×",
        }
        for name, time in taken.items()
    ]
    save_tables("multiwoz", fitting=rows)
