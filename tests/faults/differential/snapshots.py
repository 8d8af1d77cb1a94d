"""Ways in which an agent rewrites its copy of a conversation before it sends a snapshot.

Each takes the messages, a random source and a maker of ids, and gives new messages. None reads an
id, so each does the same to two conversations that differ only in those.
"""

from tests.faults.differential.differences import calls_of, is_stand_in


def _last_asked(messages):
    return max((at for at, m in enumerate(messages) if m["role"] == "user"), default=0)


def _cut(messages, random):
    """Instructions among the oldest messages, and then all the newer ones."""
    at = random.randint(0, _last_asked(messages))
    return [m for m in messages[:at] if m["role"] == "system"], messages[at:]


def trim(messages, random, new_id):
    instructions, rest = _cut(messages, random)
    return instructions + rest


def remove(messages, random, new_id):
    places = [at for at, m in enumerate(messages) if m["role"] != "system"]
    gone = random.choice(places or [None])
    return [m for at, m in enumerate(messages) if at != gone]


def forget_a_role(messages, random, new_id):
    role = random.choice(["reasoning", "tool"])
    return [m for m in messages if m["role"] != role]


def summarise(messages, random, new_id):
    instructions, rest = _cut(messages, random)
    name, role = new_id(), random.choice(["user", "assistant", "system"])
    return [*instructions, {"id": name, "role": role, "content": f"summary {name}"}, *rest]


def redact(messages, random, new_id):
    def redacted(message):
        if message["role"] == "system" or is_stand_in(message) or random.random() < 0.6:
            return message
        if calls := calls_of(message):
            function = calls[0]["function"] | {"arguments": '{"redacted":true}'}
            return message | {"toolCalls": [calls[0] | {"function": function}, *calls[1:]]}
        return message | {"content": f"redacted {new_id()}"}

    return [*map(redacted, messages)]


def rename(messages, random, new_id):
    roles = random.choice([["assistant"], ["tool"], ["assistant", "tool", "reasoning", "user"]])
    start = random.choice([0, _last_asked(messages)])
    return [
        m | {"id": new_id()} if at >= start and m["role"] in roles else m
        for at, m in enumerate(messages)
    ]


def split(messages, random, new_id):
    """Text and each call get a message of their own."""
    parts = []
    for message in messages:
        calls = calls_of(message)
        kept = 0 if message.get("content") else 1
        if len(calls) > kept:
            message = {key: value for key, value in message.items() if key != "toolCalls"}
            message |= {"toolCalls": calls[:1]} if kept else {}
        parts.append(message)
        parts += [{"id": new_id(), "role": "assistant", "toolCalls": [c]} for c in calls[kept:]]
    return parts


def regroup(messages, random, new_id):
    """An assistant's messages in a row become one."""
    groups = []
    for message in messages:
        if groups and groups[-1]["role"] == message["role"] == "assistant":
            first = groups.pop()
            text = first.get("content", "") + message.get("content", "")
            calls = calls_of(first) + calls_of(message)
            message = first | ({"content": text} if text else {})
            message |= {"toolCalls": calls} if calls else {}
        groups.append(message)
    return groups


def reorder(messages, random, new_id):
    places = [at for at, m in enumerate(messages) if m["role"] != "system"]
    moved = list(messages)
    if len(places) > 1:
        source, target = random.sample(places, 2)
        moved.insert(target, moved.pop(source))
    return moved


REWRITES = [trim, remove, forget_a_role, summarise, redact, rename, split, regroup, reorder]
# These leave the calls of the current turn in place, so that a client can answer them.
MILD_REWRITES = [rename, split, regroup]
