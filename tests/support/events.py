"""Short ways to write AG-UI events and messages, and to read streams of them."""

STARTED = {"type": "RUN_STARTED", "threadId": "agent-thread", "runId": "agent-run"}
FINISHED = {"type": "RUN_FINISHED", "threadId": "agent-thread", "runId": "agent-run"}


def event(kind, **fields):
    return {"type": kind, **fields}


def start(message_id, **fields):
    return event("TEXT_MESSAGE_START", messageId=message_id, **{"role": "assistant"} | fields)


def delta(message_id, text, **fields):
    return event("TEXT_MESSAGE_CONTENT", messageId=message_id, delta=text, **fields)


def end(message_id, **fields):
    return event("TEXT_MESSAGE_END", messageId=message_id, **fields)


def text(message_id, *deltas, **fields):
    parts = [delta(message_id, each, **fields) for each in deltas]
    return [start(message_id, **fields), *parts, end(message_id, **fields)]


def reasoning(message_id, *deltas):
    return [
        event("REASONING_START", messageId=f"{message_id}-span"),
        event("REASONING_MESSAGE_START", messageId=message_id, role="reasoning"),
        *(event("REASONING_MESSAGE_CONTENT", messageId=message_id, delta=d) for d in deltas),
        event("REASONING_MESSAGE_END", messageId=message_id),
        event("REASONING_END", messageId=f"{message_id}-span"),
    ]


def call(call_id, *deltas, name="search", **fields):
    return [
        event("TOOL_CALL_START", toolCallId=call_id, toolCallName=name, **fields),
        *(event("TOOL_CALL_ARGS", toolCallId=call_id, delta=each) for each in deltas),
        event("TOOL_CALL_END", toolCallId=call_id),
    ]


def result(call_id, content="done", message_id=None):
    message_id = message_id or f"{call_id}-result"
    return event("TOOL_CALL_RESULT", messageId=message_id, toolCallId=call_id, content=content)


def state(value):
    return event("STATE_SNAPSHOT", snapshot=value)


def set_state(path, value):
    return event("STATE_DELTA", delta=[{"op": "add", "path": path, "value": value}])


def snapshot(*messages):
    return event("MESSAGES_SNAPSHOT", messages=list(messages))


def interrupted(*interrupts):
    return FINISHED | {"outcome": {"type": "interrupt", "interrupts": list(interrupts)}}


def run(*events):
    return [STARTED, *events, FINISHED]


def user(message_id, content=None):
    return {"id": message_id, "role": "user", "content": content or message_id}


def assistant(message_id, content):
    return {"id": message_id, "role": "assistant", "content": content}


def caller(message_id, call_id, arguments="{}", name="search"):
    function = {"name": name, "arguments": arguments}
    calls = [{"id": call_id, "type": "function", "function": function}]
    return {"id": message_id, "role": "assistant", "toolCalls": calls}


def tool(call_id, content="done", message_id=None):
    message_id = message_id or f"{call_id}-result"
    return {"id": message_id, "role": "tool", "toolCallId": call_id, "content": content}


def kinds(events):
    return [each["type"] for each in events]


def only(kind, events):
    [found] = [each for each in events if each["type"] == kind]
    return found


def said(events):
    return "".join(each["delta"] for each in events if each["type"] == "TEXT_MESSAGE_CONTENT")


def ids(messages):
    return [message["id"] for message in messages]


def contents(messages):
    return [message.get("content") for message in messages]


def texts(events):
    """The text of each message once a client has taken these events, in order."""
    held = {}
    for each in events:
        if each["type"] == "MESSAGES_SNAPSHOT":
            held = {message["id"]: message.get("content") for message in each["messages"]}
        elif each["type"] == "RUN_STARTED":
            for message in each.get("input", {}).get("messages", []):
                held.setdefault(message["id"], message.get("content"))
        elif each["type"] == "TEXT_MESSAGE_START":
            held.setdefault(each["messageId"], "")
        elif each["type"] == "TEXT_MESSAGE_CONTENT":
            held[each["messageId"]] += each["delta"]
    return list(held.values())
