"""The one table of readers, and the choice among them. A reader is imported only if its marks occur."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from rewardlab.data import Corpus, Notes, Rollout
from rewardlab.data.formats.records import Record
from rewardlab.errors import InputError, listing, unknown

if TYPE_CHECKING:
    from rewardlab.data.formats.dialects import Message
    from rewardlab.data.formats.folders import Layout
    from rewardlab.data.formats.metrics import Reading


Placed = Iterator[tuple[str, Rollout]]  # each rollout, with its place in a file


class Choice(NamedTuple):
    """Which part of a data set's folder to read."""

    tasks: int | None
    k: int | None
    metric: str | None


class Format(NamedTuple):
    """What a reader's module can do. Each has one, called `FORMAT`, with the functions that it needs."""

    recognizes: Callable[[dict[str, Any]], object] = lambda values: False
    # Gives a record for each run, with `messages` and the usual field names.
    read: Callable[[Iterable[Record], Notes], Iterable[Record]] | None = None
    joins_files: bool = False  # then `read` gets all of a folder's records at once
    # Of an event that stands in a bare list, in place of messages.
    messages: Callable[[dict[str, Any], Notes], list[Message] | None] = lambda entry, notes: None
    # For a job's folder, in which the outcomes lie beside the transcripts.
    layout: Callable[[Sequence[Path], Collection[Path]], Layout | None] = lambda files, tops: None
    # For a data set that only makes sense as a whole folder.
    load: Callable[[Path, Choice], Corpus | None] | None = None
    # For one of the plain shapes that all records end up in: each rollout, with its place.
    rollouts: Callable[[Sequence[Record], Reading], Iterable[tuple[str, Rollout]]] = lambda *_: ()


class Reader(NamedTuple):
    name: str  # for `format=`
    title: str
    path: str  # of its module
    fields: str = ""  # its records have one of these
    files: str = ""  # its folders have a file that matches one of these

    @property
    def format(self) -> Format:
        return cast(Format, import_module(f"rewardlab.{self.path}").FORMAT)


_OF_CALLS = "request body responses_create_params choices response contents input output"
_OF_SPANS = "resourceSpans resource_spans attributes batches data spans trace"
_OF_TAU2 = "simulations simulation_index reward_info"
API = Reader("api", "model API calls", "agents.readers.api_calls", _OF_CALLS)
PAIRS = Reader("pairs", "preference pairs", "data.formats.preferences")
CHAT = Reader("chat", "chat logs", "data.formats.logs")
NATIVE = Reader("native", "native", "data.formats.native")
COMPLETIONS = Reader("completions", "prompts and completions", "data.formats.logs")
TABLE = Reader("table", "a table of turns", "data.formats.table")
SHAPES = (PAIRS, CHAT, NATIVE, COMPLETIONS, TABLE)
READERS = [
    Reader("inspect", "Inspect", "agents.readers.inspect_logs", "eval scores"),
    Reader("tau2", "tau2-bench", "agents.readers.tau2", _OF_TAU2, "results.json"),
    Reader("harbor", "ATIF", "agents.readers.harbor", "schema_version", "result.json results.json"),
    Reader("swe-bench", "SWE-bench", "agents.readers.swe_bench", "", "report.json results.json *.traj*"),
    Reader("swe-agent", "SWE-agent", "agents.readers.swe_agent", "trajectory history"),
    Reader("mini-swe-agent", "mini-swe-agent", "agents.readers.mini_swe_agent", "trajectory_format"),
    Reader("openhands", "OpenHands", "agents.readers.openhands", "history kind"),
    Reader("claude-code", "Claude Code", "agents.readers.claude_code", "message"),
    Reader("codex", "Codex CLI", "agents.readers.codex", "payload"),
    Reader("gemini-cli", "Gemini CLI", "agents.readers.gemini_cli", "projectHash"),
    Reader("adk", "Google ADK", "agents.readers.adk", "events eval_case_results"),
    Reader("opentelemetry", "OpenTelemetry", "agents.readers.opentelemetry", _OF_SPANS),
    Reader("langfuse", "Langfuse", "agents.readers.langfuse", "observations trace traceId trace_id"),
    Reader("verifiers", "verifiers", "agents.readers.verifiers", "traces nodes"),
    Reader("verl", "verl", "agents.readers.verl", "gts step"),
    Reader("convlab", "ConvLab", "agents.readers.convlab", "data_split original_id dataset domains"),
    Reader("llama-factory", "LLaMA-Factory pairs", "agents.readers.llama_factory", "chosen_messages"),
    API,
    Reader("multiwoz", "MultiWOZ", "data.multiwoz.rollouts", "", "db predictions"),
    Reader("caspi", "CASPI", "data.formats.caspi", "", "data_for_damd*.json reward_report_*.csv"),
    *SHAPES,
]
_OTHER_NAMES = dict.fromkeys(("atif", "terminal-bench"), "harbor")
_OTHER_NAMES |= dict.fromkeys(("otel", "openinference"), "opentelemetry")


def reader_named(name: str) -> Reader:
    wanted = "-".join(str(name).lower().replace("_", " ").split())
    for reader in READERS:
        if _OTHER_NAMES.get(wanted, wanted) in (reader.name, reader.title.lower().replace(" ", "-")):
            return reader
    raise unknown("format", name, (reader.name for reader in READERS))


def producer_of(values: Mapping[str, Any], place: str) -> Reader | None:
    """The one producer that may have written a record. Any of them may log its calls to a model."""
    marked = (reader for reader in READERS if not values.keys().isdisjoint(reader.fields.split()))
    fitting = [reader for reader in marked if reader.format.recognizes(dict(values))]
    if len(fitting) > 1 and API in fitting:
        fitting.remove(API)
    if len(fitting) > 1:
        raise InputError(
            f"{place} fits several formats: {listing(reader.name for reader in fitting)}. "
            f'Say which it is, as in format="{fitting[0].name}".'
        )
    return fitting[0] if fitting else None


def formats_marked_by(files: Iterable[Path], stated: Reader | None) -> list[Format]:
    """Those whose files occur among these. A plain shape, if stated, rules them out."""
    names = {Path(file.name.lower()) for file in files} if stated not in SHAPES else set()
    return [r.format for r in READERS if any(name.match(mark) for mark in r.files.split() for name in names)]
