"""A random agent. The same seed and the same input give the same valid stream."""

import json
from itertools import count
from random import Random

from tests.faults.differential.differences import view_after
from tests.faults.differential.snapshots import MILD_REWRITES, REWRITES
from tests.support import events as ev
from tests.support.runs import step, subagent, tagged

FRONTEND_TOOL = {"name": "confirm", "description": "Asks the user.", "parameters": {}}
PAUSE = ev.event("CUSTOM", name="pause", value=None)
_WORDS = ["yes", " ", "wörld ", "你好", "😀", '"quoted"', "\n"]


class Answer:
    """One run: its `events`, and what they leave for the client to do.

    `view` is the input's messages with those that the agent is not shown, where that is known.
    """

    def __init__(self, seed, turn, run_input, view=()):
        self._random, self._input = Random(f"{seed}/{turn}"), run_input
        self._ids = (f"a{turn}-{number}" for number in count())
        # The agent's own copy of the conversation.
        self._messages = list(run_input["messages"])
        # The view at first and after each snapshot, and how much of that copy the last one covers.
        self._views, self._restated = [view], len(self._messages)
        self.events, self.frontend_calls, self.interrupts = [], [], []
        # The names of the moves and rewrites that it made.
        self.moves = []

        self._act_on_approvals()
        moves = [self._text, self._reasoning, self._tools, self._state, self._aside, self._snapshot]
        for move in self._random.choices(moves, [4, 2, 3, 2, 1, 2], k=self._random.randint(0, 5)):
            self._make(move)
        endings = [self._finish, self._call_the_client, self._ask, self._fail, self._pause]
        self._make(*self._random.choices(endings, [6, 2, 2, 1, 2]))
        ids = {key: run_input[key] for key in ("threadId", "runId")}
        self.events.insert(0, ev.STARTED | ids | {"protocolVersion": "1.0"})
        if self.events[-1]["type"] == "RUN_FINISHED":
            self.events[-1] = self.events[-1] | ids

    def for_a_stock_client(self):
        """The events, but that each snapshot leaves that client with the agent's view.

        It keeps the messages that it knows in their places, so it is made to drop them first.
        """
        views, events = iter(self._views[1:]), []
        for event in self.events:
            if event["type"] == "MESSAGES_SNAPSHOT":
                events += [ev.snapshot(ev.user("-") | {"role": r}) for r in ("reasoning", "user")]
                event = ev.snapshot(*next(views))
            events.append(event)
        return events

    def _make(self, move):
        self.moves.append(move.__name__.lstrip("_"))
        move()

    def _new_id(self):
        return next(self._ids)

    def _maybe(self, chance=0.5):
        return self._random.random() < chance

    def _deltas(self, name):
        return [f"{name} ", *self._random.choices(_WORDS, k=self._random.randint(0, 3))]

    def _text(self):
        name = self._new_id()
        deltas = self._random.choice([[], [" ", "\n"]]) if self._maybe(0.1) else self._deltas(name)
        if deltas and self._maybe(0.3):
            self.events += [ev.event("TEXT_MESSAGE_CHUNK", messageId=name, delta=d) for d in deltas]
        else:
            self.events += ev.text(name, *deltas)
        self._messages.append(ev.assistant(name, "".join(deltas)))

    def _reasoning(self):
        name = self._new_id()
        deltas = self._deltas(name)
        message = {"id": name, "role": "reasoning", "content": "".join(deltas)}
        self.events += ev.reasoning(name, *deltas)
        if self._maybe():
            seal = {"encryptedValue": f"seal {name}"}
            self.events.append(
                ev.event("REASONING_ENCRYPTED_VALUE", subtype="message", entityId=name, **seal)
            )
            message |= seal
        self._messages.append(message)

    def _calls(self, tool):
        """One or two calls, which belong to some text, to a message of their own, or to none."""
        parent = self._random.choice(["text", "own", None])
        if parent == "text":
            self._text()
        elif parent:
            self._messages.append({"id": self._new_id(), "role": "assistant"})
        names, streams = [self._new_id() for _ in range(self._random.randint(1, 2))], []
        for name in names:
            arguments = json.dumps({"for": name})
            message = ev.caller(name, name, arguments, tool)
            fields = {"parentMessageId": self._messages[-1]["id"]} if parent else {}
            streams.append(ev.call(name, arguments[:5], arguments[5:], name=tool, **fields))
            if parent:
                holder = self._messages.pop()
                message = holder | {"toolCalls": holder.get("toolCalls", []) + message["toolCalls"]}
            self._messages.append(message)
        order = zip(*streams, strict=True) if self._maybe(0.3) else streams
        self.events += [event for group in order for event in group]
        return names

    def _result(self, call_id):
        name, content = self._new_id(), f"result of {call_id}"
        content = [{"type": "text", "text": content}] if self._maybe(0.2) else content
        self.events.append(ev.result(call_id, content, name))
        self._messages.append(ev.tool(call_id, content, name))

    def _tools(self):
        for name in self._random.sample(names := self._calls("search"), len(names)):
            self._result(name)

    def _act_on_approvals(self):
        for entry in self._input.get("resume", []):
            if call_id := entry["interruptId"].partition("approve ")[2]:
                self._result(call_id)

    def _state(self):
        name, key = self._new_id(), self._random.choice("abc")
        choices = [ev.state({key: [name]}), ev.state({}), ev.set_state(f"/{key}", {"by": name})]
        self.events += self._random.choices(choices, [2, 1, 4])

    def _aside(self):
        name = self._new_id()
        if self._maybe():
            activity = ev.event("ACTIVITY_SNAPSHOT", messageId=name, activityType="T", content={})
            self.events += step(name, activity)
        else:
            self.events += subagent(name, *tagged(name, ev.text(name, name)))
            self._messages.append(ev.assistant(name, name) | {"subagentRunId": name})

    def _snapshot(self, rewrites=REWRITES):
        held = [*self._views[-1], *self._messages[self._restated :]]
        for rewrite in self._random.sample(rewrites, self._random.randint(0, 2)):
            self.moves.append(rewrite.__name__)
            self._messages = rewrite(self._messages, self._random, self._new_id)
        self.events.append(ev.snapshot(*self._messages))
        self._views.append(view_after(self._messages, held))
        self._restated = len(self._messages)

    def _finish(self):
        if self._maybe(0.8):
            self._text()
        if self._maybe(0.4):
            self._make(self._snapshot)
        self.events.append(ev.FINISHED)

    def _call_the_client(self):
        self.frontend_calls = self._calls(FRONTEND_TOOL["name"])
        if self._maybe(0.4):
            self._snapshot(MILD_REWRITES)
        outcome = {"type": "success", "pendingToolCallIds": self.frontend_calls}
        self.events.append(ev.FINISHED | ({"outcome": outcome} if self._maybe() else {}))

    def _ask(self):
        self.interrupts = [{"id": self._new_id(), "reason": "input_required"}]
        if self._maybe(0.7):
            self.interrupts = [
                {"id": f"approve {name}", "reason": "tool_call", "toolCallId": name}
                for name in self._calls("refund")
            ]
        if self._maybe(0.4):
            self._snapshot(MILD_REWRITES)
        self.events.append(ev.interrupted(*self.interrupts))

    def _break_off(self, last):
        self._random.choice([self._text, self._reasoning, self._tools])()
        del self.events[max(len(self.events) - self._random.randint(0, 5), 0) :]
        self.events.append(last)

    def _fail(self):
        self._break_off(ev.event("RUN_ERROR", message="The model is down."))

    def _pause(self):
        """The stream stays open here, until the user stops the run."""
        self._break_off(PAUSE)
