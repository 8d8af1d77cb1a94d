"""The stated limits. Each lies above what real conversations need."""

from threadkeep.errors import Error, Reason

MIB = 1024 * 1024

HEAD_BYTES = 64 * 1024
REQUEST_BYTES = 32 * MIB
REQUEST_VALUES = 500_000
REQUEST_MESSAGES = 20_000
# Content parts, tool calls, tools, context entries and answers, together.
REQUEST_PARTS = 20_000
# Each opens a run of its own.
NEW_USER_MESSAGES = 100
# In bytes a second.
SLOWEST_BODY = 16 * 1024
# A request or response up to this size counts against no budget of bytes, so that Stop always fits.
SMALL_BYTES = 64 * 1024
# One message from a caller, or one event from an agent.
MESSAGE_BYTES = 8 * MIB
STATE_BYTES = 8 * MIB
# The attachments that an agent is sent in one request, unless the current turn has more.
ATTACHED_BYTES = 20 * MIB
RUN_BYTES = 256 * MIB
ATTACHMENT_BYTES = 20 * MIB
# With attachments as base64: what an agent is sent for one run, and one event to a viewer.
INPUT_BYTES = 256 * MIB
INLINE_EVENT_BYTES = 64 * MIB
ID_BYTES = 512
TITLE_BYTES = 1024
METADATA_BYTES = 16 * 1024
COMMENT_BYTES = 8 * 1024
QUERY_BYTES, QUERY_WORDS = 1024, 32
QUEUE_ITEMS = 100
# The ids of all queued messages. They are in the thread's record, which each change rewrites.
QUEUE_ID_BYTES = MIB
# A page fits the 4 MiB that a gRPC client takes by default.
PAGE_BYTES = 3 * MIB
# One call to a workspace.
WORKSPACE_SECONDS = 60


def exceeded(what: str, limit: int) -> Error:
    size = f"{limit // MIB} MiB" if limit >= MIB else f"{limit} bytes"
    return Error(Reason.LIMIT_EXCEEDED, f"{what} is larger than the limit of {size}")


def too_much(limit: int, things: str) -> Error:
    return Error(Reason.LIMIT_EXCEEDED, f"The request has more than the limit of {limit} {things}.")
