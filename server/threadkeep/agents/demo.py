"""The agent that answers when no other is configured. It needs no model."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, Iterator
from pathlib import Path
from uuid import uuid4

from cachetools import FIFOCache

from threadkeep.agui.events import CALL, REASONING, TEXT, Event, Json, Stream, text_of
from threadkeep.model.keys import digest

_SECONDS_PER_WORD = 0.04
_NOTES = "notes.md"
# Messages that were answered with a failure, so that trying again works.
_failed: FIFOCache[bytes, bool] = FIFOCache(1000)


async def agent(run_input: dict[str, Json]) -> AsyncGenerator[Event]:
    ids = {"threadId": run_input["threadId"], "runId": run_input["runId"]}
    asked = [text_of(message) for message in run_input["messages"] if message["role"] == "user"]
    finished: Event = {"type": "RUN_FINISHED", **ids}
    if resume := run_input.get("resume"):
        events = _carry_out(resume[0])
    elif asked and "approv" in asked[-1].lower():
        call_id = str(uuid4())
        events = _propose(call_id)
        finished["outcome"] = {"type": "interrupt", "interrupts": [_question(call_id)]}
    elif asked and "note" in asked[-1].lower():
        events = _take_note(await asyncio.to_thread(_add_note, run_input, asked[-1]))
    elif asked and "fail" in asked[-1].lower() and _is_first_try(run_input, asked):
        events = _stream(TEXT, "I am the demo agent, and am about to fail on purpose.")
        finished = {"type": "RUN_ERROR", "message": "A make-believe failure. Try again."}
    else:
        events = _answer(asked)

    yield {"type": "RUN_STARTED", **ids}
    for event in events:
        yield event
        if "delta" in event:
            await asyncio.sleep(_SECONDS_PER_WORD)
    yield finished


def _answer(asked: list[str]) -> Iterator[Event]:
    text = asked[-1] if asked else ""
    words = len(text.split())

    span = {"messageId": str(uuid4())}
    yield {"type": "REASONING_START", **span}
    yield from _stream(REASONING, "I have no model to ask, so I will count the words instead.")
    yield {"type": "REASONING_END", **span}

    arguments = json.dumps({"text": text[:200]}, ensure_ascii=False)
    call = list(_stream(CALL, arguments, toolCallName="count_words", parentMessageId=str(uuid4())))
    yield from call
    result = {"messageId": str(uuid4()), "content": json.dumps({"words": words})}
    yield {"type": "TOOL_CALL_RESULT", "toolCallId": call[0]["toolCallId"], **result}

    yield from _stream(
        TEXT,
        f"I am Threadkeep's **demo agent**, not a model. Your message has {words} "
        f"word{'' if words == 1 else 's'}, and is number {len(asked)} of those that I was shown."
        "\n\nI write slowly so that you can try things while I do:"
        "\n\n- **Refresh** or drop the connection, and you will get all of this answer."
        "\n- **Send another message**, and it will wait in the queue."
        "\n- **Stop** me, and what I have written will stay."
        "\n- Say **approval** to be asked for one, **note** for a file, or **fail** for an error."
        "\n\nTo talk to a real agent, give the server its AG-UI address:"
        "\n\n```sh\nthreadkeep serve --agent http://127.0.0.1:8001/\n```",
    )


def _is_first_try(run_input: dict[str, Json], asked: list[str]) -> bool:
    """A retry is a new branch, where the same message has another id."""
    props = run_input.get("forwardedProps")
    thread = props.get("threadkeep") if isinstance(props, dict) else None
    name = digest(json.dumps(thread), *asked)
    is_first, _failed[name] = name not in _failed, True
    return is_first


def _add_note(run_input: dict[str, Json], text: str) -> str:
    """Add a line to the notes in a local workspace, or else to those of the last tool result."""
    line, props = f"- {text}\n", run_input["forwardedProps"]
    workspace = props["threadkeep"]["workspace"] if isinstance(props, dict) else None
    if workspace and Path(workspace).is_dir():
        with Path(workspace, _NOTES).open("a+", encoding="utf-8") as file:
            file.write(line)
            file.seek(0)
            return file.read()
    results = [m for m in run_input["messages"] if m["id"].startswith(_NOTES)]
    return (json.loads(results[-1]["content"])["files"][0]["content"] if results else "") + line


def _take_note(notes: str) -> Iterator[Event]:
    call_id = str(uuid4())
    yield from _stream(CALL, json.dumps({"path": _NOTES}), call_id, toolCallName="append_to_file")
    content = json.dumps({"files": [{"path": _NOTES, "content": notes}]})
    result = {"messageId": f"{_NOTES}-{uuid4()}", "toolCallId": call_id, "content": content}
    yield {"type": "TOOL_CALL_RESULT", **result}
    yield from _stream(TEXT, f"I, the demo agent, added that to `{_NOTES}`. Roll back to undo it.")


def _propose(call_id: str) -> Iterator[Event]:
    yield from _stream(TEXT, "I am the demo agent, and would like to publish a make-believe post.")
    yield from _stream(CALL, '{"title": "Hello, world"}', call_id, toolCallName="publish_post")


def _question(call_id: str) -> Json:
    schema = {"type": "object", "properties": {"approved": {"type": "boolean"}}}
    return {
        "id": call_id,
        "reason": "tool_call",
        "message": "Publish the post?",
        "toolCallId": call_id,
        "responseSchema": schema | {"required": ["approved"]},
    }


def _carry_out(answer: Json) -> Iterator[Event]:
    payload = answer.get("payload")
    said_yes = payload.get("approved") if isinstance(payload, dict) else payload
    is_approved = answer["status"] == "resolved" and said_yes is True
    result = {"messageId": str(uuid4()), "content": json.dumps({"published": is_approved})}
    yield {"type": "TOOL_CALL_RESULT", "toolCallId": answer["interruptId"], **result}
    yield from _stream(TEXT, "Published, in make-believe." if is_approved else "Left unpublished.")


def _stream(stream: Stream, text: str, name: str = "", **opening: str) -> Iterator[Event]:
    identity = {stream.key: name or str(uuid4())}
    yield {"type": stream.opener, **identity, **opening}
    for word in re.findall(r"\S+\s*", text):
        yield {"type": stream.delta, **identity, "delta": word}
    yield {"type": stream.closer, **identity}
