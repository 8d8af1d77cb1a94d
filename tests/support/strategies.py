"""Hypothesis strategies for JSON and for valid runs."""

from hypothesis import strategies as st

from tests.support import events as ev
from tests.support.events import event
from tests.support.runs import add, step, subagent, tagged

words = st.text(max_size=6)
keys = st.sampled_from(["a", "b", "~/", "", "0", "-", "constructor"])
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)
json_objects = st.dictionaries(keys, json_values, max_size=3)


@st.composite
def strands(draw, name):
    """Events that are valid in this order, whatever other strands come between them."""
    deltas = draw(st.lists(words, max_size=5))
    activity = {"messageId": name, "activityType": "T"}
    extra = draw(st.sampled_from([{}, {"timestamp": 5}, {"metadata": {"k": name}}]))
    return draw(
        st.sampled_from(
            [
                ev.text(name, *deltas, **extra),
                ev.text(name, *deltas) + ev.text(name, "again"),
                ev.reasoning(name, *deltas),
                [*ev.call(name, *deltas, parentMessageId="shared"), ev.result(name)],
                step(name, *ev.call(name, *deltas)),
                subagent(name, *tagged(name, ev.text(name, *deltas))),
                [ev.state({"big": "x" * 1100, name: deltas}), ev.set_state("/n", len(deltas))],
                [
                    event("ACTIVITY_SNAPSHOT", **activity, content={"items": []}),
                    *(
                        event("ACTIVITY_DELTA", **activity, patch=add("/items/-", d))
                        for d in deltas
                    ),
                ],
                [ev.snapshot(ev.assistant(name, "".join(deltas)))],
            ]
        )
    )


@st.composite
def run_bodies(draw):
    """What an agent may send between RUN_STARTED and RUN_FINISHED."""
    pending = [list(draw(strands(f"s{n}"))) for n in range(draw(st.integers(1, 5)))]
    events = []
    while pending := [strand for strand in pending if strand]:
        strand = pending[draw(st.integers(0, len(pending) - 1))]
        for _ in range(min(len(strand), draw(st.integers(1, 4)))):
            events.append(strand.pop(0))
    return events
