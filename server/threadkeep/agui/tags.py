"""Makes a message id peculiar to one of the agent's thread ids, in a way that can be undone.

Mastra keys messages by id across threads, so an id used in a second thread moves its message there.
"""

import re

TAG_DIGITS = 12
# Some agents insist on a UUID, so one stays a UUID, and differs only in its last digits.
_UUID = re.compile(rf"([0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-)([0-9a-f]{{{TAG_DIGITS}}})")


def tagged(name: str, tag: str) -> str:
    if not tag:
        return name
    if uuid := _UUID.fullmatch(name):
        return f"{uuid[1]}{int(uuid[2], 16) ^ int(tag, 16):0{TAG_DIGITS}x}"
    return f"{tag}-{name}"


def untagged(name: str, tag: str) -> str:
    return tagged(name, tag) if _UUID.fullmatch(name) else name.removeprefix(f"{tag}-")
