"""Holds one random conversation twice: straight with the agent, and through Threadkeep.

The official client makes every request. Each side resends what its own client came to hold.
"""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from random import Random

from tests.faults.differential.answers import FRONTEND_TOOL, PAUSE, Answer
from tests.faults.differential.differences import calls_of, expected_input, is_stand_in
from tests.support import events as ev
from tests.support.agent import ScriptedAgent, serving
from tests.support.hosted import Hosted
from tests.support.oracle import VERSIONS
from tests.support.tokens import SECRET, signed

_INSTRUCTING = ["instruct under one id", "instruct under new ids"]
_PHOTO = {"type": "image", "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"}}


@dataclass
class Turn:
    """One request, as it went on both sides."""

    name: str
    # What the user and then the agent did.
    moves: list[str]
    # The agent's input when it is called straight, with the documented differences.
    expected: dict
    # Its inputs through Threadkeep, of which there should be one.
    given: list[dict]
    # What went wrong for the client of Threadkeep, and not for the other.
    error: str | None


@dataclass
class _Held:
    """What one client holds."""

    messages: list[dict] = field(default_factory=list)
    state: dict = field(default_factory=dict)

    def plus(self, *messages):
        return _Held([*self.messages, *messages], self.state)


async def hold_conversations(seeds, length, oracle, folder):
    """Gives all their turns. Every third is an end user's, and the others are a backend's."""
    agent, turns = ScriptedAgent(), []
    async with serving(agent.handle) as agent.url, AsyncExitStack() as stack:

        async def launch(name, **options):
            keep = await Hosted.launch({"data_dir": folder / name, "agent": [agent.url]} | options)
            stack.push_async_callback(keep.close)
            return keep

        for_backends, for_users = await launch("backends"), await launch("users", jwt_secret=SECRET)
        for seed in seeds:
            for_users.headers = signed("ann")
            keep = for_backends if seed % 3 else for_users
            turns += await Conversation(seed, keep, agent, oracle).hold(length)
    return turns


class Conversation:
    """`keep` has headers if its client is an end user, who may neither instruct nor import."""

    def __init__(self, seed, keep, agent, oracle):
        self._seed, self._keep, self._agent, self._oracle = seed, keep, agent, oracle
        self._random = random = Random(seed)
        self._thread, self._version = f"t{seed}", random.choice(VERSIONS)
        habits = ["resend all", "resend all", "send only what is new"]
        self._habit = random.choice(habits if keep.headers else habits + _INSTRUCTING)
        # How many of the messages that the client holds are new in this request.
        self._new = 0
        self._straight, self._kept = _Held(), _Held()
        self._number, self._answer, self._moves = 0, None, []
        # For each turn of this branch, what both clients held once the user had spoken.
        self._marks = []

    async def hold(self, length):
        turns = []
        for self._number in range(length):
            self._moves, self._new = [self._habit], 0
            turns.append(await self._take_turn())
            if turns[-1].error:
                break
        return turns

    async def _take_turn(self):
        random = self._random
        if self._number and random.random() < 0.2:
            await self._reload()
        move = self._choose_move()
        self._moves.append(move.__name__.lstrip("_"))
        parameters = {
            "tools": [FRONTEND_TOOL],
            "context": [{"description": "page", "value": f"page {self._number}"}],
            "forwardedProps": {"turn": self._number},
        } | (move() or {})
        if self._habit in _INSTRUCTING:
            self._instruct()

        expected, straight = await self._run_straight(parameters)
        given, kept = await self._run_kept(parameters)
        error = None
        if PAUSE not in self._answer.events:
            assert "error" not in straight, straight["error"]
            if _ending(kept) != _ending(straight):
                error = f"it ended with {_ending(kept)}, not {_ending(straight)}"
        name = f"seed {self._seed}, turn {self._number}"
        moves = self._moves + self._answer.moves
        return Turn(name, moves, expected, given, kept.get("error", error))

    # What the user does. A move may give more parameters for its request.

    def _choose_move(self):
        answer, random = self._answer, self._random
        if not answer:
            imports = not self._keep.headers and random.random() < 0.25
            return self._bring_a_conversation if imports else self._say
        if answer.frontend_calls and random.random() < 0.7:
            return self._give_results
        if answer.interrupts and random.random() < 0.7:
            return self._resume
        is_idle = not (answer.frontend_calls or answer.interrupts)
        if is_idle and self._passed_over() and random.random() < 0.3:
            return self._give_a_late_result
        if is_idle and not self._keep.headers and random.random() < 0.1:
            return self._run_a_tool
        moves = [self._say, self._change_state, self._regenerate, self._edit]
        return random.choices(moves, [7, 2, 1, 1])[0]

    def _add(self, *messages):
        self._straight, self._kept = self._straight.plus(*messages), self._kept.plus(*messages)
        self._new += len(messages)

    def _say(self):
        name = f"u{self._number}"
        content = self._random.choice([name, name, "yes", [{"type": "text", "text": name}, _PHOTO]])
        self._add(ev.user(name, content))
        self._marks.append((self._straight, self._kept))

    def _bring_a_conversation(self):
        self._add(ev.user("old"), ev.caller("m", "c"), ev.tool("c"), ev.assistant("n", "Done."))
        self._say()

    def _change_state(self):
        self._straight, self._kept = (
            _Held(held.messages, held.state | {"user": self._number})
            for held in (self._straight, self._kept)
        )
        self._say()

    def _give_results(self):
        self._add(*(ev.tool(name, f"confirmed {name}") for name in self._answer.frontend_calls))

    def _passed_over(self):
        messages = [m for m in self._straight.messages if not is_stand_in(m)]
        answered = {m.get("toolCallId") for m in messages}
        calls = [call for m in messages for call in calls_of(m) if call["id"] not in answered]
        return [call["id"] for call in calls if call["function"]["name"] == FRONTEND_TOOL["name"]]

    def _give_a_late_result(self):
        self._add(ev.tool(self._passed_over()[0], "at last", f"late{self._number}"))
        self._say()

    def _run_a_tool(self):
        name = f"own{self._number}"
        self._add(ev.caller(name, f"{name}-call", name=FRONTEND_TOOL["name"]))
        self._add(ev.tool(f"{name}-call"))

    def _resume(self):
        answers = [{"status": "resolved", "payload": {"approved": True}}, {"status": "cancelled"}]
        asked = self._answer.interrupts
        return {"resume": [{"interruptId": i["id"]} | self._random.choice(answers) for i in asked]}

    def _regenerate(self):
        self._straight, self._kept = self._marks[-1]
        self._new = 1

    def _edit(self):
        del self._marks[self._random.randint(1, len(self._marks)) :]
        sides = self._marks.pop()
        edited = sides[0].messages[-1] | {"content": f"edited in turn {self._number}"}
        self._straight, self._kept = (_Held([*s.messages[:-1], edited], s.state) for s in sides)
        self._marks.append((self._straight, self._kept))
        self._new = 1

    def _instruct(self):
        """The application puts its system message first, in place of the last one."""
        name = "rules" if self._habit == "instruct under one id" else f"rules{self._number}"
        rules = {"id": name, "role": "system", "content": f"rules {self._number // 2}"}
        self._straight, self._kept = (
            _Held(
                [rules, *(m for m in held.messages if not m["id"].startswith("rules"))], held.state
            )
            for held in (self._straight, self._kept)
        )

    async def _reload(self):
        """Only Threadkeep can restore a page, so the other client keeps what it has."""
        self._moves.append("reload")
        loaded = await self._client().run(f"{self._keep.url}/history")
        self._kept = _Held(loaded["messages"], loaded["state"])

    # The two sides.

    def _client(self):
        return self._oracle.client(self._version, self._thread, self._keep.headers)

    async def _run_straight(self, parameters):
        """The agent acts on the input that it should get on the other side, to stay in step."""
        expected = {}

        def answer(run_input):
            expected.update(expected_input(run_input))
            self._answer = Answer(self._seed, self._number, expected, run_input["messages"])
            return self._answer.for_a_stock_client()

        client = self._client()

        async def stop():
            client.abort()

        result = await self._run(client, self._agent.url, self._straight, parameters, answer, stop)
        self._straight = _Held(result["messages"], result["state"])
        return expected, result

    async def _run_kept(self, parameters):
        given = []

        def answer(run_input):
            given.append(run_input)
            return Answer(self._seed, self._number, run_input).events

        async def stop():
            await self._keep.cancel({"threadId": self._thread})

        if self._habit == "send only what is new":
            held = self._kept.messages
            self._kept = _Held(held[len(held) - self._new :], self._kept.state)
        result = await self._run(
            self._client(), self._keep.url, self._kept, parameters, answer, stop
        )
        self._kept = _Held(result["messages"], result["state"])
        return given, result

    async def _run(self, client, url, held, parameters, answer, stop):
        self._agent.by_hand()
        run = client.start(url, *held.messages, state=held.state, **parameters)

        async def play():
            call = await self._agent.next_call()
            events = answer(call.input)
            await call.send(*events)
            if PAUSE in events:
                await run.paused.wait()
                await stop()
            call.close()

        async with asyncio.TaskGroup() as group:
            playing = group.create_task(play())
            result = await run.result(may_fail=True)
            if not result.get("ending") or "error" in result:
                playing.cancel()
        return result


def _ending(result):
    ending = result.get("ending", {})
    return ending.get("type"), ending.get("message"), result["interrupts"]
