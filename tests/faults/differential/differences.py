"""The differences that docs/agent-input.md allows, and no others.

It is written from that page, and shares no code with the server.
"""

import json

_STAND_IN = {"role": "tool", "content": "interrupted"}


def calls_of(message):
    return message.get("toolCalls") or []


def is_stand_in(message):
    """Whether it is the result for a call that got none. No other text here has this word."""
    return message["role"] == "tool" and "interrupted" in str(message["content"])


def expected_input(straight):
    """What an agent should get through Threadkeep, if it gets `straight` without it."""
    approved = {e["interruptId"].partition("approve ")[2] for e in straight.get("resume", [])}
    sent = [m for m in straight["messages"] if not (is_stand_in(m) or _is_blank(m))]
    results = {m["toolCallId"]: m for m in sent if m["role"] == "tool"}
    spoken = [m for m in sent if m["role"] != "tool"]
    messages = []
    for at, message in enumerate(spoken):
        after = next((m["role"] for m in spoken[at:] if m["role"] != "reasoning"), None)
        if message["role"] == "reasoning" and after != "assistant":
            continue
        calls = [*map(_with_whole_arguments, calls_of(message))]
        if calls and message.get("content", "").isspace():
            message = message | {"content": ""}
        messages.append(message | {"toolCalls": calls} if calls else message)
        for name in (call["id"] for call in calls):
            if name in results:
                messages.append(results[name])
            elif name not in approved:
                messages.append(_STAND_IN | {"id": f"{name} stand-in", "toolCallId": name})
    return straight | {"messages": messages}


def view_after(snapshot, held):
    """The snapshot, with those results and thoughts of the view `held` that outlast it."""
    answered = {m["toolCallId"] for m in snapshot if m["role"] == "tool"}
    results = [m for m in held if m["role"] == "tool" and m["toolCallId"] not in answered]
    view, thoughts = [*snapshot, *results], []
    for message in [] if any(m["role"] == "reasoning" for m in snapshot) else held:
        if message["role"] == "reasoning":
            thoughts.append(message)
        elif message["role"] != "tool" and not _is_blank(message):
            if (at := _place_of(message, view)) is not None:
                view[at:at] = thoughts
            thoughts = []
    return view + thoughts


def _place_of(message, messages):
    """A message is still there if its id is, or else its text, or else one of its calls."""
    calls = {call["id"] for call in calls_of(message)}
    tests = [
        lambda m: m["id"] == message["id"],
        lambda m: m.get("content") and m["content"] == message.get("content"),
        lambda m: any(call["id"] in calls for call in calls_of(m)),
    ]
    return next((at for test in tests for at, m in enumerate(messages) if test(m)), None)


def comparable(run_input):
    """Without the ids of the thread, the run and the messages, and what Threadkeep adds."""
    return _without(run_input, "threadId", "runId") | {
        "messages": [
            _without(m | _STAND_IN if is_stand_in(m) else m, "id") for m in run_input["messages"]
        ],
        "context": [e for e in run_input["context"] if not _is_recap(e)],
        "forwardedProps": _without(run_input["forwardedProps"], "threadkeep"),
    }


def _is_recap(entry):
    return "earlier turns" in entry["description"].lower()


def _is_blank(message):
    has_more = calls_of(message) or message.get("encryptedValue")
    is_answer = message["role"] in ("assistant", "reasoning")
    return is_answer and not (has_more or message.get("content", "").strip())


def _with_whole_arguments(call):
    try:
        json.loads(call["function"]["arguments"])
    except ValueError:
        return call | {"function": call["function"] | {"arguments": "{}"}}
    return call


def _without(mapping, *keys):
    return {key: value for key, value in mapping.items() if key not in keys}
