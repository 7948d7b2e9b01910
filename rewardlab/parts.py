"""The one table through which the core reaches the part for agents' logs.

Each entry is imported at first use.

Its readers stand with all others in `data/formats/readers.py`.

"""

from pkgutil import resolve_name
from typing import Any

_PARTS = {
    "edits of calls": "rewardlab.agents.steps.probes",
    "writes": "rewardlab.agents.steps.description:writes_by_turn",
    "blame": "rewardlab.agents.diagnosis.blaming:Blame",
    "summary of failures": "rewardlab.agents.diagnosis.page",
}


def part(name: str) -> Any:
    return resolve_name(_PARTS[name])
