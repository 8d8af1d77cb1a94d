"""Checks an answer's payload before it is sent. LangGraph keeps a malformed one in its checkpoint,
and then fails the right one too."""

import logging
import re
from contextlib import suppress

import jsonschema_rs

from threadkeep.agui import codec
from threadkeep.agui.events import Json, Violation
from threadkeep.errors import invalid

logger = logging.getLogger(__name__)

_LANGGRAPH_ID = re.compile(r"[0-9a-f]{32}")


def schema_of(interrupt: Json) -> Json:
    """What an interrupt takes for an answer, or None if it does not say."""
    if "responseSchema" in interrupt:
        return interrupt["responseSchema"]
    origin = interrupt.get("metadata", {}).get("langgraph")
    return decisions_schema(origin.get("raw")) if isinstance(origin, dict) else None


def decisions_schema(question: Json) -> Json:
    """The answer that LangChain's `HumanInTheLoopMiddleware` takes, if the question is its own."""
    question = _parsed(question)
    if not isinstance(question, dict):
        return None
    # Its JavaScript version has the same fields in camel case.
    for requests, configs, allowed, edited in (
        ("action_requests", "review_configs", "allowed_decisions", "edited_action"),
        ("actionRequests", "reviewConfigs", "allowedDecisions", "editedAction"),
    ):
        with suppress(KeyError, TypeError):
            if (count := len(question[requests])) == len(question[configs]):
                each = [_decision(config[allowed], edited) for config in question[configs]]
                decisions = {"prefixItems": each, "minItems": count, "maxItems": count}
                return _object(decisions={"type": "array"} | decisions)
    return None


def check(payload: Json, schema: Json, field: str) -> None:
    if schema is None:
        return
    try:
        validator = jsonschema_rs.validator_for(
            schema,
            offline=True,
            validate_formats=False,
            pattern_options=jsonschema_rs.RegexOptions(),  # It matches in linear time.
        )
    except ValueError, jsonschema_rs.ReferencingError:
        logger.warning("an answer goes unchecked, as the agent's schema for it cannot be used")
        return
    try:
        validator.validate(payload)
    except jsonschema_rs.ValidationError as error:
        path = "".join(f"[{at}]" if type(at) is int else f".{at}" for at in error.instance_path)
        # The message quotes the value first, so it is the end that says what is wrong.
        raise invalid(field + path, error.message[-300:]) from None
    except ValueError as error:
        raise invalid(field, str(error)) from None


def check_command(answer: Json, schema: Json) -> None:
    """LangGraph's adapter parses a string, and LangGraph takes answers keyed by interrupt too."""
    answer = _parsed(answer)
    is_keyed = isinstance(answer, dict) and answer and all(map(_LANGGRAPH_ID.fullmatch, answer))
    for payload in answer.values() if is_keyed else [answer]:
        check(payload, schema, "forwardedProps.command.resume")


def _decision(allowed: Json, edited: str) -> Json:
    action = _object(name={"type": "string"}, args={"type": "object"})
    needs = {"edit": _object(**{edited: action}), "respond": _object(message={"type": "string"})}
    rules = [{"if": _object(type={"const": kind}), "then": more} for kind, more in needs.items()]
    return _object(type={"enum": allowed}) | {"allOf": rules}


def _object(**required: Json) -> dict[str, Json]:
    return {"type": "object", "properties": required, "required": list(required)}


def _parsed(value: Json) -> Json:
    if isinstance(value, str):
        with suppress(Violation):
            return codec.parse(value.encode())
    return value
