"""Takes an agent's events through the protocol core, with no server around it."""

import json
from dataclasses import replace

from tests.support import events as ev
from threadkeep.agui.agent_view import AgentView
from threadkeep.agui.context import shown, with_agents_ids
from threadkeep.agui.events import calls_of, run_started
from threadkeep.agui.fold import Fold
from threadkeep.agui.intake import Intake
from threadkeep.agui.names import Past
from threadkeep.agui.normalise import Normaliser
from threadkeep.agui.transcript import Piece, body_of, join, messages_in
from threadkeep.model.run import Run


def normalised(*events, **options):
    normaliser = Normaliser("run", lambda _: None, **options)
    parsed = (normaliser.parse(json.dumps(each).encode()) for each in events)
    return [out for each in parsed for out in normaliser.normalise(each)]


def past_of(*messages, **fields):
    calls = {call["id"] for message in messages for call in calls_of(message)}
    return Past(list(messages), message_ids=set(ev.ids(messages)), call_ids=calls, **fields)


def view_of(*runs):
    """The agent's view after these runs, each a list of messages or a fold."""
    pieces = [
        Piece.of(run) if isinstance(run, Fold) else Piece(len(run), body=body_of(run))
        for run in runs
    ]
    view = AgentView()
    for number, body in enumerate(join(pieces), 1):
        view.add_run(number, pieces[number - 1], messages_in([body]))
    return view


def sent(*runs, open_calls=()):
    """What the agent would be sent after these runs."""
    view = view_of(*runs)
    return with_agents_ids(shown([held.message for held in view], open_calls), view)


def play(events, past=None, inputs=(), after_each=lambda run: None):
    """Run 2 after these events, and the events as it took them."""
    run = Run(2, {})
    taken = [run_started("t", "run", list(inputs))]
    run.record(taken[0], 0)
    past = past or Past()
    intake = Intake(run.fold, replace(past, view=view_of(past.messages, run.fold)), 2)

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
    return json.dumps([fold.messages, fold.state, fold.edits, fold.late, fold.view], sort_keys=True)
