"""Whether a call failed, as its result says it."""

import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from rewardlab.data.formats.records import as_text, first_of, nested

_READ = 400  # characters at the start of a result
_EXIT_CODE_KEYS = ("returncode", "return_code", "exit_code", "exitCode", "exit_status")
_STATUS_KEYS = ("status", "status_code", "statusCode", "http_status", "response_status")
_SAYS_STATUS = re.compile("code|Code|status|rror|success|ok")
_EXIT_CODE = re.compile(
    r"(?:<returncode>|^\[?(?:(?:process|(?:the )?command) (?:exited|finished|failed) with )?"
    r"(?:exit|return)[ _]?(?:code|status):? ?|^process exited with code )(-?\d+)",
    re.IGNORECASE | re.MULTILINE,
)
# What harnesses put before a tool's own words: `Observation:`, `# var_0 = "`, a tag, a rule of dashes.
_WRAPPER = re.compile(r"""(?:# \w+ = |(?:observation|output|result|stderr):|<(?:output|result)>|\W)*""", re.I)
_HTTP = "|".join(f"{status.value}:? {status.phrase}" for status in HTTPStatus if status >= 400)
_ERROR_WORDING = re.compile(
    rf"""(?:[\w.]*(?:error|exception)|fatal|failed|failure|panic)
        (?:\s*$|[!.]|\ \d{{3}}\b
          |\s*[:!(\[>.-](?!\s*(?:null|none|false|0|no\ errors?)?\W*$)
          |\ (?:while|when|during|in\ (?:tool|call|function))\b
          |\ (?:at|on|from|to|with|code|occurred|raised|thrown)\b
          |\ (?!handling|logging|tracking|reporting|monitoring|budgeting|correcting)\w+ing\b)
    |(?!no\ |0\ )(?:\w+\ ){{1,2}}(?:error|exception)(?:\s*$|\.|:(?!\s*[-\d.]+\W*(?:$|\n)))
    |(?!no\ |none\ |nothing\ |0\ )(?:[\w-]+\ ){{1,3}}failed\b(?!\W*0\b)
    |an?\ (?:\w+\ )?(?:error|exception)\ (?:has\ )?occurred
    |(?:http\S*\ )?(?:{_HTTP.replace(" ", "[ ]")})
    |(?:invalid|unable\ to|cannot|could\ not|couldn't|unauthorized|forbidden|please\ provide|no\ such)\b
    |usage:\ |no\ replacement\ was\ performed|rate\ limit(?:ed|\ exceeded|\ reached)
    |[^\n{{\[]{{0,80}}\b(?:not\ (?:found|valid|provided|a\ valid|allowed)
          (?=[.:!,]|\s*$|\n|\ (?:in|for|tool|at)\b)
        |does\ not\ exist|timed\ out|no\ such\ file|(?:permission|access)\ denied|must\ be\ one\ of
        |introduced\ new\ syntax\ error)
    """,
    re.IGNORECASE | re.VERBOSE,
)
_CUT_ERROR = re.compile(r"""\W+errors?["']: ?(?!null|None|false|""|''|\[\]|\{\})\S""")  # JSON that was cut
_TRACEBACK = re.compile(r"^(?:\w+ +)?Traceback \(most recent call last\)", re.MULTILINE)

_INTERPRETER = re.compile(
    r"""^\s*(?:File\ "[^"\n]*",\ line\ \d+|Cell\ In\[\d+\],\ line\ \d+).*\n(?:.*\n){0,4}\w+Error:
    |^(?:/\w+)*/?(?:ba|z)?sh:\ .*(?:not\ found|syntax\ error)""",
    re.MULTILINE | re.VERBOSE,
)
_SEARCH = re.compile(r"(?:^|&&|\|)\s*(?:git\s+)?(?:[ef]?grep|rg)\s(?:[^|;&'\"]|'[^']*'|\"[^\"]*\")*$")
_ENVELOPE = re.compile(
    r"<returncode>1<.*|[\w ]*(?:code|status)\W{1,4}1\b|</?\w+>|output|\(empty\)"
    r"|(?:wall time|chunk id|original token count|process group).*",
    re.I,
)


def found_nothing(arguments: object, result: str) -> bool:
    """Whether a search had no match. grep then exits with 1, which is no failure."""
    command = first_of(arguments, "command", "cmd") if isinstance(arguments, Mapping) else None
    if not isinstance(command, str) or len(result) > _READ or not _SEARCH.search(command[-_READ:]):
        return False
    rest = _ENVELOPE.sub("", result)
    return not any(map(str.isalnum, rest))


def has_failed(result: str) -> bool:
    """Whether a result reports a failure, for logs without a flag. A status decides before any wording.

    >>> has_failed("Error: rate limit exceeded"), has_failed("0 failed, 12 passed")
    (True, False)
    """
    start = result[:_READ]
    if start.lstrip().startswith("{"):
        parsed = nested(result) if _SAYS_STATUS.search(result) else None
        if isinstance(parsed, dict):
            return _status_says_failed(parsed)
        return bool(_CUT_ERROR.match(start))
    if code := _EXIT_CODE.search(start) or _EXIT_CODE.search(result[-_READ:]):
        return int(code[1]) != 0
    if start.lstrip().startswith(("[{", "[(", "[[", '["', "['")):
        return False  # rows of data
    wrapper = _WRAPPER.match(start)
    own_words = start[wrapper.end() if wrapper else 0 :]
    return bool(_TRACEBACK.search(start) or _INTERPRETER.search(start) or _ERROR_WORDING.match(own_words))


def exit_code_of(*places: object) -> int | None:
    """The first that these mappings state, as a number or as text."""
    mappings = (place for place in places if isinstance(place, Mapping))
    codes = (as_text(place.get(key)).strip() for place in mappings for key in _EXIT_CODE_KEYS)
    return next((int(code) for code in codes if re.fullmatch(r"-?\d{1,10}", code)), None)


def _status_says_failed(result: Mapping[str, Any]) -> bool:
    if (code := exit_code_of(result, result.get("metadata"))) is not None:
        return code != 0
    for key, means_failed in (("isError", True), ("is_error", True), ("success", False), ("ok", False)):
        if isinstance(result.get(key), bool):
            return bool(result[key] == means_failed)
    if result.get("error") or result.get("errors"):
        return True
    # A record that was looked up has an id, and its status is its own: a payment that failed.
    if any(key == "id" or (key.endswith("_id") and key != "request_id") for key in result):
        return False
    for key in (*_STATUS_KEYS, "code") if "message" in result else _STATUS_KEYS:
        status = as_text(result.get(key)).lower()
        if status in ("error", "failed", "failure", "fail") or re.fullmatch(r"[45]\d\d", status):
            return True
    return False
