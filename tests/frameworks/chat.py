"""One conversation, held by the official client with Threadkeep or straight with an agent."""

import json
from uuid import uuid4

from tests.frameworks.model import says
from tests.frameworks.prompts import Prompt
from tests.support import events as ev
from tests.support.waiting import until

PICK = {
    "name": "pick",
    "description": "Ask the user to pick something.",
    "parameters": {"type": "object", "properties": {"key": {"type": "string"}}},
}


class Chat:
    def __init__(self, framework, model, oracle, url, keep=None, **parameters):
        self.framework, self.model, self.keep = framework, model, keep
        self._oracle, self._url, self._parameters = oracle, url, parameters
        # Agents outlive a test, so no two chats share an id unless a test says so.
        self.thread_id = self.id_prefix = uuid4().hex
        self.messages, self.state, self.interrupts = [], {}, []

    def user(self, mark, content=None):
        """A user's message. An edit, such as U2b, has the id of its original."""
        return ev.user(f"{self.id_prefix}-{mark.rstrip('b')}", content or mark)

    def start(self, *added, url=None, **parameters):
        """Send all that the client holds, as a stock client does, and these messages."""
        client = self._oracle.client(thread_id=self.thread_id)
        parameters = {"tools": [PICK]} | self._parameters | parameters
        return client.start(
            url or self._url, *self.messages, *added, state=self.state, **parameters
        )

    async def finish(self, run):
        result = await run.result(may_fail=True)
        assert not self.model.refused, self.model.refused
        assert "error" not in result, result["error"]
        assert result["ending"]["type"] == "RUN_FINISHED", result["ending"]
        self.messages, self.state = result["messages"], result["state"]
        self.interrupts = result["interrupts"]

    async def send(self, *added, **parameters):
        await self.finish(self.start(*added, **parameters))
        assert self.model.is_done, "the model was asked less often than expected"

    async def say(self, mark, *replies, content=None):
        """Send a user's message. Unless told otherwise, the model answers U1 with A1."""
        self.model.will(*replies or [mark.replace("U", "A")])
        await self.send(self.user(mark, content))

    async def turns(self, count):
        for number in range(1, count + 1):
            await self.say(f"U{number}")

    def go_back(self, mark):
        """Drop a user's message and all that follows it, in the client alone."""
        index = ev.ids(self.messages).index(self.user(mark)["id"])
        self.messages, dropped = self.messages[:index], self.messages[index]
        return dropped

    async def regenerate(self, mark, answer):
        self.model.will(answer)
        await self.send(self.go_back(mark))

    @property
    def open_calls(self):
        answered = {message.get("toolCallId") for message in self.messages}
        made = [call["id"] for message in self.messages for call in message.get("toolCalls", [])]
        return [call_id for call_id in made if call_id not in answered]

    def results(self, content):
        return [ev.tool(call_id, content, uuid4().hex) for call_id in self.open_calls]

    def start_answer(self, payload):
        """Answer the agent's interrupts or, if it asked with bare calls, those."""
        if not self.interrupts:
            return self.start(*self.results(json.dumps(payload)))
        entry = {"status": "resolved", "payload": payload}
        return self.start(resume=[entry | {"interruptId": each["id"]} for each in self.interrupts])

    async def approve(self, *replies):
        self.model.will(*replies)
        await self.finish(self.start_answer(self.framework.approves(len(self.open_calls))))

    def assert_sent(self, expected):
        """Check the model's latest input against marks, such as "U1 A1 U2"."""
        prompt = self.model.prompts[-1]
        story, marks = prompt.story, self.framework.keeps(expected.split())
        if prompt.retold:
            # Only text must be retold, and neither calls nor photos.
            optional = {mark for mark in marks if mark[0] in "CP" and mark not in prompt.said}
            story, marks = (
                [mark for mark in each if mark not in optional] for each in (story, marks)
            )
        assert story == marks, f"sent {prompt}, and not {' '.join(marks)}"

    async def assert_shows(self, expected):
        """Check what a page that is loaded now shows of the users' and the agent's text."""
        await self.reload()
        page = Prompt([each for each in self.messages if each["role"] in ("user", "assistant")])
        assert (" ".join(page.said), page.retold) == (expected, []), (
            f"shows {page}, and not {expected}"
        )

    async def reload(self):
        self.messages, self.state = [], {}
        await self.finish(self.start(url=f"{self.keep.url}/history"))

    async def call(self, method, **fields):
        """Call one of Threadkeep's RPCs on this thread."""
        return await getattr(self.keep, method)(thread_id=self.thread_id, **fields)

    async def enqueue(self, mark):
        await self.call("Enqueue", input={"messages": [self.user(mark)]})

    async def let_queue_run(self):
        await until(lambda: self.model.is_done or self.model.refused)
        await self.reload()

    async def stop(self, mark, reply=None):
        """Send a message, and stop its answer at the fourth of 32 tokens. Gives that reply."""
        tokens = [mark.replace("U", "A"), *(f" token{number}" for number in range(2, 33))]
        self.model.will(reply := reply or says(*tokens, pause_after=4))
        run = self.start(self.user(mark))
        await run.joined.wait()
        viewer = await self.keep.join({"threadId": self.thread_id})
        said = "".join(delta.get("content", "") for delta in reply.deltas[: reply.pause_after])
        await viewer.until(lambda events: said in ev.texts(events))
        await self.keep.cancel({"threadId": self.thread_id})
        await self.finish(run)
        return reply

    async def roll_back(self, mark):
        await self.call("Rollback", message_id=self.user(mark)["id"])
        await self.reload()
