"""Google ADK's saved sessions."""

from rewardlab.agents.readers.common import ABANDONED, NO_MESSAGE, each
from rewardlab.data.formats.dialects import Entry
from rewardlab.data.formats.values import at, first_of
from rewardlab.data.notes import Notes


def recognizes(values: Entry) -> object:
    return values.keys() & {"app_name", "appName"} and "events" in values


def _session(session: Entry, notes: Notes) -> Entry:
    """Each event holds Gemini content. A partial one is repeated whole."""
    events: list[Entry] = []
    for event in session["events"]:
        rewound = first_of(
            event.get("actions") or {}, "rewind_before_invocation_id", "rewindBeforeInvocationId"
        )
        invocations = (
            [first_of(earlier, "invocation_id", "invocationId") for earlier in events] if rewound else []
        )
        if rewound in invocations:
            del events[invocations.index(rewound) :]
            notes.add(ABANDONED, rewound)
        elif at(event, "content.parts") and not event.get("partial"):
            events.append(event)
        else:
            notes.add(NO_MESSAGE, event.get("id"))
    messages = [
        {
            **event["content"],
            "role": event["content"].get("role") or ("user" if event["author"] == "user" else "model"),
        }
        | ({} if event["author"] == "user" else {"name": event["author"]})
        for event in events
    ]
    return {"id": session.get("id"), "source": first_of(session, "app_name", "appName"), "messages": messages}


read = each(_session)
