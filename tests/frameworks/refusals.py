"""What model providers refuse. The mock refuses it too, so no such request passes unseen."""

import json

from tests.frameworks.prompts import images_of, text_of


def refusal(body):
    """Why a provider would answer this request with a 400, or None."""
    turns = [each for each in body["messages"] if each["role"] not in ("system", "developer")]
    if not turns or turns[0]["role"] != "user":
        return "The conversation does not start with a user message."
    if turns[-1]["role"] == "assistant":
        return "The conversation ends with an assistant message."
    return _unpaired(body["messages"]) or next(filter(None, map(_malformed, turns)), None)


def _unpaired(messages):
    open_calls, seen = set(), set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in open_calls:
                return f"The result for {message['tool_call_id']} follows no open call."
            open_calls.remove(message["tool_call_id"])
        elif open_calls:
            break
        for call in message.get("tool_calls") or []:
            if call["id"] in seen:
                return f"The call id {call['id']} is used twice."
            seen.add(call["id"])
            open_calls.add(call["id"])
    return f"No result follows {', '.join(open_calls)}." if open_calls else None


def _malformed(message):
    calls, images = message.get("tool_calls") or [], images_of(message)
    if message["role"] != "tool" and not (text_of(message).strip() or calls or images):
        return f"A message of the {message['role']} is blank."
    if any(not url.startswith("data:image/") for url in images):
        return "An image is at an address that the provider cannot reach."
    if any(not _is_object(call["function"]["arguments"]) for call in calls):
        return "A call's arguments are not a JSON object."
    return None


def _is_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False
