"""Turns a plain yes or no into the answer that an agent's questions ask for."""

from msgspec.structs import replace

from threadkeep.agui.events import Json
from threadkeep.commands import payloads
from threadkeep.errors import Error, Reason, invalid
from threadkeep.runs.request import RunRequest
from threadkeep.threads.reading import Reading

_MOST_DECISIONS = 1000


async def with_answers(reading: Reading, request: RunRequest) -> RunRequest:
    """The request, with an answer to each open question if it has a verdict and is no retry."""
    if request.approves is None or await reading.find_run(request.run_id):
        return request
    standing, rest = reading.thread.standing, request.rest
    if standing and (interrupts := (standing.outcome or {}).get("interrupts")):
        resume = [
            {"interruptId": each["id"]} | _entry(payloads.schema_of(each), request.approves)
            for each in interrupts
        ]
        return replace(request, rest=rest | {"resume": resume})
    if standing and standing.questions:
        schema = payloads.decisions_schema(standing.questions[0].get("value"))
        props = rest.get("forwardedProps")
        command = {"command": {"resume": _entry(schema, request.approves)["payload"]}}
        props = (props if isinstance(props, dict) else {}) | command
        return replace(request, rest=rest | {"forwardedProps": props})
    raise Error(Reason.NOT_WAITING, "The thread has no question to approve or decline.")


def _entry(schema: Json, approves: bool) -> dict[str, Json]:
    """A question that asks for more than a verdict can still be declined, by cancelling it."""
    match schema:
        case {"properties": {"decisions": {"minItems": int(count)}}} if count <= _MOST_DECISIONS:
            payload: Json = {"decisions": [{"type": "approve" if approves else "reject"}] * count}
        case {"type": "boolean"}:
            payload = approves
        case {"required": [*names]} if names not in ([], ["approved"]):
            if approves:
                raise invalid("approve", "the question asks for more than that. Send `resume`")
            return {"status": "cancelled"}
        case _:
            payload = {"approved": approves}
    return {"status": "resolved", "payload": payload}
