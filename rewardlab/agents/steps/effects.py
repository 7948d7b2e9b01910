"""What a call does to the world: by its tool's name, or by the commands that a shell or database got."""

import re
import shlex
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from rewardlab.data import Call, arguments_of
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


class Command(NamedTuple):
    name: str  # as people say it: `git checkout`, `pytest`, `sed -i`
    effect: Effect


# Any other command runs something.
_TABLE: dict[Effect, str] = {
    "read": "ls cat head tail grep egrep fgrep rg ag find fd wc nl sed awk cut sort uniq tr diff cmp "
    "file stat tree du df which whereis type less more jq ps printenv date whoami id uname basename dirname "
    "realpath od xxd hexdump strings md5sum sha256sum man curl echo printf pwd test sleep lsof "
    "git:status git:diff git:log git:show git:grep git:blame git:ls-files git:branch git:rev-parse "
    "git:reflog git:describe git:shortlog git:ls-tree git:cat-file git:ls-remote git:rev-list "
    "git:help apt:list apt:show apt:search conda:list conda:info pip:check unzip:-l "
    "pip:list pip:show pip:freeze npm:ls docker:ps docker:logs kubectl:get kubectl:describe kubectl:logs",
    "write": "rm rmdir mv cp mkdir touch chmod chown ln tee patch apply_patch truncate dd tar unzip "
    "kill pkill wget rsync sed:-i perl:-i find:-delete curl:-X curl:-o git:* pip:* conda:* apt:* apt-get:* "
    "npm:install npm:uninstall yarn:add kubectl:apply kubectl:delete docker:rm docker:stop",
}
_EFFECTS = {tuple(name.split(":")): effect for effect, names in _TABLE.items() for name in names.split()}
# These git commands list things if they have no operand, or one of these words; otherwise they write.
_LISTING = dict.fromkeys(("branch", "tag", "remote", "config", "worktree"), True) | {"stash": False}
_ONLY_LOOKS = frozenset("list show get get-url --list -l --get --get-all --contains --merged".split())
_WITH_SUBCOMMANDS = frozenset("git pip conda apt apt-get npm yarn docker kubectl cargo go gh uv".split())
_PREFIXES = frozenset("sudo time timeout env nohup xargs nice command exec npx".split())
_OPTIONS_WITH_VALUE = frozenset(("-C", "-c", "-u", "-n", "-I"))  # of git and of those prefixes
_SETTING_UP = frozenset("cd export source . set true : pushd popd unset echo printf pwd sleep exit".split())
_STRENGTH = {"read": 0, "run": 1, "write": 2}
_SHELLS = frozenset("bash sh zsh shell terminal cmd command commands".split())
_SCRIPT_KEYS = ("command", "cmd", "script", "keystrokes", "input", "code", "query", "sql")
_GETS = re.compile(r"(-X|--request) ?(GET|HEAD)\b")
_AFTER_HEREDOC = re.compile(r"""(<<-? ?['"]?\w+['"]?) ?;(?= *\S)""")
_SQL = re.compile(
    r"\s*(?:(select|show|desc|describe|explain|with)|(insert|update|delete|drop|create|alter))\s", re.I
)


def commands_of(call: Call) -> tuple[Command, ...]:
    """A call's commands, the one with the strongest effect first. Empty for an ordinary tool.

    >>> commands_of(Call("bash", {"command": "cd src && sed -i s/a/b/ x.py && python -m pytest | tail"}))[0]
    Command(name='sed -i', effect='write')
    """
    arguments = arguments_of(call)
    key = next((key for key in _SCRIPT_KEYS if key in arguments), None)
    if key is None:
        return ()
    script = arguments[key]
    if isinstance(script, list):
        script = shlex.join(map(str, script))
    return _commands(call.name, key, script) if isinstance(script, str) else ()


@lru_cache(maxsize=2**15)
def _commands(tool: str, key: str, script: str) -> tuple[Command, ...]:
    parts = name_parts(tool)
    only_runs = key in ("command", "cmd") and parts in (["run"], ["exec"], ["execute"])
    if only_runs or _SHELLS.intersection(parts):
        commands = list(dict.fromkeys(_shell_commands(script)))
        working = [command for command in commands if command.name not in _SETTING_UP]
        return tuple(sorted(working or commands, key=lambda command: -_STRENGTH[command.effect]))
    if {"sql", "db", "database", "query"}.intersection(parts) and (statement := _SQL.match(script)):
        return (Command(statement[0].strip().upper(), "read" if statement[1] else "write"),)
    if key == "command" and script.isidentifier() and script != tool and (effect := effect_by_name(script)):
        return (Command(script, effect),)  # an editor's `view` or `str_replace`
    return ()


@cache
def _parser() -> Any:
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


def _shell_commands(script: str) -> Iterator[Command]:
    script = _AFTER_HEREDOC.sub(r"\1 &&", script)  # the parser loses the rest of such a line after a `;`
    tree = _parser().parse(script.encode(errors="replace"))
    for node in _command_nodes(tree.root_node):
        parts = [node.child_by_field_name("name"), *node.children_by_field_name("argument")]
        yield from _named([_unquoted(part.text.decode()) for part in parts if part], _writes_file(node))


def _command_nodes(root: Any) -> Iterator[Any]:
    """In the order of the script. A long list nests too deeply for recursion."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if node.type == "command":
            yield node
        elif node.type != "heredoc_body":
            waiting += reversed(node.named_children)


def _writes_file(command: Any) -> bool:
    """A redirection applies to the last command of the list or pipe before it."""
    node = command
    while node.parent and node.parent.type != "redirected_statement" and node.next_named_sibling is None:
        node = node.parent
    is_redirected = node.parent and node.parent.type == "redirected_statement" and not node.prev_named_sibling
    return _redirects_to_file(command) or bool(is_redirected and _redirects_to_file(node.parent))


def _unquoted(word: str) -> str:
    return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "'\"" else word


def _redirects_to_file(node: Any) -> bool:
    for child in node.named_children:
        if child.type == "heredoc_redirect" and _redirects_to_file(child):
            return True
        if child.type == "file_redirect" and re.match(rb"[1&]?>[>|]?\s*(?![\s>&]|/dev/)", child.text):
            return True
    return False


def _named(words: list[str], writes_file: bool) -> Iterator[Command]:
    """A command, or those that it runs."""
    if not words or not words[0]:
        return
    program, *arguments = words
    program = re.sub(r"^(python|pip)[\d.]+$", r"\1", program.rpartition("/")[2])
    runs_module = program == "python" and arguments[:1] == ["-m"]
    executed = next((i for i, word in enumerate(arguments, 1) if word in ("-exec", "-execdir")), 0)
    if program in _PREFIXES and (operands := _after_options(arguments)):
        yield from _named(operands, writes_file)
    elif runs_module or (program in ("uv", "poetry") and "run" in words[:2]):
        yield from _named(arguments[1:], writes_file)
    elif program in _SHELLS and len(arguments) > 1 and re.fullmatch("-[a-z]*c", arguments[0]):
        yield from _shell_commands(arguments[1])
    elif program == "find" and executed:
        yield from (Command("find", "read"), *_named(arguments[executed:], writes_file))
    else:
        only_gets = program == "curl" and "-o" not in arguments and _GETS.search(" ".join(arguments))
        yield _command(program, [] if only_gets else arguments, writes_file)


def _command(program: str, arguments: list[str], writes_file: bool) -> Command:
    operands = _after_options(arguments)
    if program == "git" and operands and operands[0] in _LISTING:
        named = [word for word in operands[1:] if not word.startswith("-")]
        is_bare = _LISTING[operands[0]] and len(named) <= (operands[0] == "config")
        only_looks = (is_bare and "--unset" not in operands) or _ONLY_LOOKS.intersection(operands)
        return Command(f"git {operands[0]}", "read" if only_looks else "write")
    if program == "tar" and arguments and re.fullmatch(r"-?[zjJv]*t[zjJvf]*|--list", arguments[0]):
        return Command("tar -t", "read")
    if program in _WITH_SUBCOMMANDS and operands:
        effect = _EFFECTS.get((program, operands[0])) or _EFFECTS.get((program, "*"), "run")
        return Command(f"{program} {operands[0]}", effect)
    if flag := next((flag for flag in map(_flag, arguments) if (program, flag) in _EFFECTS), None):
        return Command(f"{program} {flag}", _EFFECTS[program, flag])
    effect = _EFFECTS.get((program,), "read" if program in _SETTING_UP else "run")
    return Command(f"{program} >", "write") if effect == "read" and writes_file else Command(program, effect)


def _after_options(arguments: list[str]) -> list[str]:
    """From the first argument that is no option, no option's value, no duration and no assignment."""
    for index, word in enumerate(arguments):
        is_value = index > 0 and arguments[index - 1] in _OPTIONS_WITH_VALUE
        if not (is_value or re.fullmatch(r"-.*|[\d.]+[smh]?|\w+=.*", word, re.DOTALL)):
            return arguments[index:]
    return []


def _flag(argument: str) -> str:
    """`-i.bak`, `-Ei` and `--in-place` are all `-i`."""
    if re.fullmatch(r"-[Eprnz]*i(\..*)?|--in-place.*", argument):
        return "-i"
    if argument in ("-O", "--output"):
        return "-o"
    return "-X" if argument in ("-d", "--data", "--json", "-XPOST", "-XPUT", "-XDELETE") else argument
