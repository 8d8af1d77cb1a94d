"""Takes an agent's events through the protocol core, with no server around it."""

import json

from tests.support import events as ev
from threadkeep.agui.events import calls_of, run_started
from threadkeep.agui.intake import Intake
from threadkeep.agui.names import Past
from threadkeep.agui.normalise import Normaliser
from threadkeep.model.run import Run


def normalised(*events, **options):
    normaliser = Normaliser("run", lambda _: None, **options)
    parsed = (normaliser.parse(json.dumps(each).encode()) for each in events)
    return [out for each in parsed for out in normaliser.normalise(each)]


def past_of(*messages, **fields):
    calls = {call["id"] for message in messages for call in calls_of(message)}
    return Past(list(messages), message_ids=set(ev.ids(messages)), call_ids=calls, **fields)


def play(events, past=None, inputs=(), after_each=lambda run: None):
    """Run 2 after these events, and the events as it took them."""
    run = Run(2, {})
    taken = [run_started("t", "run", list(inputs))]
    run.record(taken[0], 0)
    intake = Intake(run.fold, past or Past(), 2)

    def take(event):
        run.record(event, 0)
        taken.append(event)
        after_each(run)

    for event in normalised(*events):
        for closer in intake.calls.closers_before(event):
            take(closer)
        if (fitted := intake.fit(event)) is not None:
            take(fitted)
    for closer in intake.calls.closers():
        take(closer)
    return run, taken


def held(fold):
    return json.dumps([fold.messages, fold.state, fold.edits, fold.late], sort_keys=True)
