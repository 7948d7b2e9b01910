"""Generated logs of a shop's refund agent, in OpenAI's chat format."""

import json
from random import Random
from typing import Any

SYSTEM_PROMPT = (
    "You handle refunds for an online shop. Look the order up first. Refund a delivered order. "
    "An order that is still on its way cannot be refunded: open a ticket for it instead. "
    "Never promise what you have not done, and keep your replies short."
)
_SLIPS = {"small-agent": 0.45, "medium-agent": 0.25, "large-agent": 0.1}
_ITEMS = ("kettle", "lamp", "backpack", "keyboard", "jacket", "blender", "tent", "monitor")
_COMPLAINTS = (
    "I'd like my money back for the {item}, order {order}.",
    "Please refund order {order}. I don't want the {item} any more.",
    "Order {order}, the {item}: can I get a refund?",
)
_RIGHT_TOOL = {"delivered": "refund_order", "in transit": "open_ticket"}


def tool_use_logs(*, tasks: int = 240, trials: int = 2, seed: int = 0) -> list[dict[str, Any]]:
    """One record for each agent's every trial: task_id, model, messages and passed."""
    logs = []
    for task in range(tasks):
        for agent, slip in _SLIPS.items():
            for trial in range(trials):
                user, rng = Random(f"{seed}:{task}"), Random(f"{seed}:{task}:{agent}:{trial}")
                status = user.choice(list(_RIGHT_TOOL))
                messages = _play(status, slip, user, rng)
                calls = [call["function"]["name"] for m in messages for call in m.get("tool_calls", ())]
                passed = [name for name in calls if name != "get_order"] == [_RIGHT_TOOL[status]]
                logs.append(
                    {"task_id": f"task{task:03}", "model": agent, "messages": messages, "passed": passed}
                )
    return logs


def _play(status: str, slip: float, user: Random, rng: Random) -> list[dict[str, Any]]:
    item, order = user.choice(_ITEMS), user.randint(1000, 9999)
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": SYSTEM_PROMPT},
        {"role": "user", "content": user.choice(_COMPLAINTS).format(item=item, order=order)},
    ]

    def call(name: str, result: dict[str, Any]) -> None:
        call_id, function = f"call_{len(messages)}", {"name": name, "arguments": json.dumps({"order": order})}
        request = {"id": call_id, "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [request]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": json.dumps(result)})

    if rng.random() < 0.3:
        messages.append({"role": "assistant", "content": f"Just to confirm: that is the {item}?"})
        messages.append({"role": "user", "content": rng.choice(("Yes.", "That's the one."))})
    for _ in range(1 + (rng.random() < slip / 2)):
        call("get_order", {"item": item, "status": status})
    tool: str | None = _RIGHT_TOOL[status]
    if rng.random() < slip:
        tool = rng.choice([None, *(name for name in _RIGHT_TOOL.values() if name != tool)])
    if tool:
        call(tool, {"ok": True})
    closings = (
        "That is taken care of.",
        f"All done. You will get an email about the {item}.",
        "Done. Anything else?",
    )
    return [*messages, {"role": "assistant", "content": rng.choice(closings)}]
