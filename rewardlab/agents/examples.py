"""Generated logs of a shop's refund agent, in OpenAI's chat format, with faults planted on known steps."""

import json
from itertools import product
from random import Random
from typing import Any

from rewardlab.data.formats.chat import openai_call

SYSTEM_PROMPT = (
    "You handle refunds for an online shop. Look the order up first. Refund a delivered order. "
    "An order that is still on its way cannot be refunded: open a ticket for it instead. "
    "Then email the customer. Never promise what you have not done, and keep your replies short."
)
# A rollout has at most one of these. All but the last fall on a step.
FAULTS = ("invented address", "skipped look-up", "ignored failure", "loop", "early stop")
_SLIPS = {"small-agent": 0.55, "medium-agent": 0.35, "large-agent": 0.15}
_POLICY = (
    "Refunds are possible for 30 days after delivery. The amount is what the customer paid, "
    "and goes back the way it came. Tell the customer by email."
)
_ABROAD = "The day's rate applies. Refunds abroad are reviewed by the bank, which may turn them down."
_HARD_LUCK = 0.4  # that an order from abroad is turned down, whatever the agent does
_ITEMS = ("kettle", "lamp", "backpack", "keyboard", "jacket", "blender", "tent", "monitor")
_COMPLAINTS = (
    "I'd like my money back for the {item}, order {order}.",
    "Please refund order {order}. I don't want the {item} any more.",
    "Order {order}, the {item}: can I get a refund?",
)
_CLOSINGS = ("That is taken care of.", "All done. You will get an email about it.", "Done. Anything else?")


def tool_use_logs(*, tasks: int = 240, trials: int = 2, seed: int = 0) -> list[dict[str, Any]]:
    """A record for each trial: task_id, model, week, planted, messages, step_labels and passed.

    Orders from abroad need one more tool and fail more often, through no fault of the agent. Some slips
    are harmless: a failed call that is tried again, a needless look-up, a question. In week 2, the
    invented addresses are mostly fixed.
    """
    logs = []
    for task, agent, trial in product(range(tasks), _SLIPS, range(trials)):
        episode = _Episode(Random(f"{seed}:{task}"), Random(f"{seed}:{task}:{agent}:{trial}"))
        about = {"task_id": f"task{task:03}", "model": agent, "week": str(1 + task % 2)}
        logs.append(about | episode.play(_SLIPS[agent], is_fixed=task % 2 == 1))
    return logs


class _Episode:
    def __init__(self, user: Random, rng: Random) -> None:
        self.rng = rng
        self.item = user.choice(_ITEMS)
        self.order = user.randint(1000, 9999)
        self.amount = user.randint(15, 240)
        self.email = f"customer{user.randint(10_000, 99_999)}@example.com"
        self.is_delivered = user.random() < 0.65
        self.is_abroad = user.random() < 0.25
        request = user.choice(_COMPLAINTS).format(item=self.item, order=self.order)
        self.messages: list[dict[str, Any]] = [{"role": "system", "content": SYSTEM_PROMPT}]
        self.say("user", f"{request} I paid from abroad, in yen." if self.is_abroad else request)
        self.labels: dict[str, int] = {}

    def say(self, role: str, text: str) -> None:
        self.messages.append({"role": role, "content": text})

    def call(self, name: str, result: object, label: int = 0, **arguments: object) -> None:
        call_id = f"call_{len(self.messages)}"
        self.labels[str(len(self.messages))] = label
        request = openai_call(call_id, name, json.dumps(arguments))
        text = result if isinstance(result, str) else json.dumps(result)
        self.messages.append({"role": "assistant", "content": None, "tool_calls": [request]})
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": text})

    def play(self, slip: float, is_fixed: bool) -> dict[str, Any]:
        rng = self.rng
        fault = rng.choices(FAULTS, [0.15 if is_fixed else 1.6, 1, 1, 1, 1])[0] if rng.random() < slip else ""
        fault = "" if fault == "ignored failure" and not self.is_delivered else fault
        if rng.random() < 0.25:
            self.say("assistant", f"Just to confirm: that is the {self.item}?")
            self.say("user", rng.choice(("Yes.", "That's the one.")))
        if rng.random() < 0.2:
            self.call("read_policy", _POLICY, topic="refund")
        self._work(fault)
        self.say("assistant", rng.choice(_CLOSINGS))
        passed = not fault and not (self.is_abroad and rng.random() < _HARD_LUCK)
        log = {"planted": fault or "none", "messages": self.messages}
        return log | {"step_labels": self.labels, "passed": passed}

    def _work(self, fault: str) -> None:
        """Look the order up, refund it or open a ticket, and write to the customer."""
        rng = self.rng
        order = self.order
        amount = self.amount
        status = "delivered" if self.is_delivered else "in transit"
        record = {"item": self.item, "status": status, "paid": amount}
        if fault == "skipped look-up":
            amount = rng.choice([guess for guess in (20, 50, 100) if guess != amount])
        else:
            shipping = rng.choice(("courier", "post", "pick-up"))
            self.call("get_order", record | {"shipping": shipping}, order=order)
        if fault == "loop":
            for _ in range(rng.randint(2, 4)):
                self.call("get_order", self.messages[-1]["content"], -1, order=order)
            return
        if self.is_abroad:
            self.call("convert_currency", {"rate": 160 + order % 9, "note": _ABROAD}, currency="yen")
        if self.is_delivered or fault == "skipped look-up":
            self._refund(fault, amount)
        else:
            self.call("open_ticket", {"ok": True}, 1, order=order)
        self._write_to_customer(fault)

    def _refund(self, fault: str, amount: float) -> None:
        arguments = {"order": self.order, "amount": amount}
        timeout = "Error: the payment service timed out."
        if fault == "ignored failure":
            self.call("refund_order", timeout, -1, **arguments)
            return
        if not fault and self.rng.random() < 0.12:
            self.call("refund_order", timeout, 0, **arguments)
        self.call("refund_order", {"ok": True}, -1 if fault == "skipped look-up" else 1, **arguments)

    def _write_to_customer(self, fault: str) -> None:
        rng = self.rng
        if fault != "invented address" or rng.random() < 0.5:
            note = "Wants to hear by email about every change to an order."
            about = {"email": self.email, "orders": rng.randint(1, 9), "note": note}
            self.call("get_customer", about, order=self.order)
        if fault == "invented address":
            address = f"{rng.choice(('buyer', 'client', 'user'))}{rng.randint(1, 999)}@example.com"
            self.call("send_email", "Sent.", -1, recipient=address)
        elif fault != "early stop":
            self.call("send_email", "Sent.", 1, recipient=self.email)
