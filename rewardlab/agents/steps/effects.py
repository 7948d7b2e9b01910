"""What a tool does to the world, as its name says."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Literal

from rewardlab.data.words import name_parts

# A step that *runs* code may do either, and its text alone does not say which.
Effect = Literal["read", "write", "run", "reply"]

_VERBS: dict[Effect, str] = {
    "read": "get list search find read check calculate calc compute fetch lookup look query view show "
    "describe retrieve count think reflect inspect browse grep glob ls cat goto scroll estimate convert "
    "compare verify validate summarize analyze analyse translate parse extract recall screenshot preview "
    "wait poll sleep ping can is has ask explain download diff scan locate filter select sort quote",
    "write": "create add update set delete remove send book cancel modify edit write insert put post patch "
    "return exchange refund pay transfer submit save forward reply make place apply replace move rename "
    "copy upload close assign approve reject enable disable toggle reset revert undo commit push merge "
    "deploy install schedule reschedule register subscribe unsubscribe buy sell purchase charge issue ship "
    "pack suspend resume reboot restart start stop grant revoke change drop clear archive mark invite share "
    "publish notify reserve append click press fill turn lock unlock refuel connect disconnect fork",
    "run": "run exec execute eval evaluate bash sh zsh shell terminal python ipython sql code test profile",
}
_EFFECT_OF_VERB = {verb: effect for effect, verbs in _VERBS.items() for verb in verbs.split()}
# These are as often what a tool acts on: `issue_read`, `code_search`, `post_get`.
_ALSO_NOUNS = frozenset("issue post code test profile schedule commit book transfer return sql shell".split())
_NOUNS_THAT_READ = frozenset("info information details status history balance weather stats summary".split())
_EDITS = (("search", "replace"), ("find", "replace"))
_OPENED_TO_READ = frozenset(("", "file", "url", "page", "link", "browser", "document"))


@lru_cache(maxsize=4096)
def effect_by_name(tool: str) -> Effect | None:
    """That of the first verb in the name, looked for after any namespace first. None if there is no verb.

    >>> [effect_by_name(name) for name in ("crm.searchCustomers", "issue_refund", "issue_read", "weather")]
    ['read', 'write', 'read', 'read']
    """
    for parts in (name_parts(re.split(r"__|[./:]", tool)[-1]), name_parts(tool)):
        if parts[:1] == ["open"]:
            return "read" if "".join(parts[1:2]) in _OPENED_TO_READ else "write"
        if parts[:2] in (["check", "in"], ["check", "out"]):
            return "write"
        verbs = [part for part in parts if part in _EFFECT_OF_VERB]
        # `find_and_replace` and `get_or_create` write, while `get_update_status` does not.
        joined = [b for a, b in pairwise(parts) if a in ("and", "or") or (a, b) in _EDITS]
        if any(_EFFECT_OF_VERB.get(verb) == "write" and verb not in _ALSO_NOUNS for verb in joined):
            return "write"
        if verbs and verbs[0] not in _ALSO_NOUNS:
            return _EFFECT_OF_VERB[verbs[0]]
        if parts and parts[-1] in _NOUNS_THAT_READ and len(verbs) < 2:
            return "read"
        if verbs:
            return _EFFECT_OF_VERB[next((verb for verb in verbs if verb not in _ALSO_NOUNS), verbs[0])]
    return None
