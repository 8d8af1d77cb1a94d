"""One checker for each guarantee. Each yields the violations that it finds in a record."""

from itertools import pairwise

from tests.faults.differential.differences import comparable, is_stand_in

LOST = "INSTANCE_LOST"
# How much older than a kill the newest stored token may be: a flush, and a loaded machine's delay.
FLUSH_SECONDS = 1
RECOVERY_SECONDS = 15
# After the database returns, this is the longest that a batch waits for its retry.
RETRY_SECONDS = 4
MOST_MIB = 600
KILLS = ("kill", "freeze", "blackout", "kill_in_outage")
OUTAGES = ("mysql", "cut", "blackout", "kill_in_outage")


def acknowledged_is_durable(record):
    runs = record.runs
    for ack in record.acks:
        run, queue = runs.get(ack.name), record.threads[ack.user, ack.thread].queue
        if ack.kind == "message" and not (run or ack.name in queue or ack.name in record.removals):
            yield f"the message {ack.name} is gone"
        if ack.kind == "removal" and (run or ack.name in queue):
            yield f"the removed item {ack.name} is back"
        if ack.kind == "rollback" and not (run and run.is_rolled_back):
            yield f"the rollback of {ack.name} is undone"
    for seen in record.sightings:
        if seen.run_id not in runs:
            yield f"the run {seen.run_id} was shown, but is not stored"


def bounded_loss(record):
    runs = record.runs
    for seen in record.sightings:
        run = runs.get(seen.run_id)
        if not run or run.text.startswith(seen.text):
            continue
        tokens = record.calls[run.run_id][0].tokens
        lost_at = tokens[min(len(run.text.split()), len(tokens) - 1)][1]
        kills = [f for f in record.faults if f.kind in KILLS and run.start <= f.end]
        if run.code != LOST:
            yield f"{run.run_id} lost text that was shown, though its instance lived"
        elif not any(_unflushed_since(record, f) <= lost_at <= f.end + 1 for f in kills):
            yield f"{run.run_id} lost text that should have been flushed"


def _unflushed_since(record, kill):
    """An instance that is lost before it has caught up after an outage takes its spool along."""
    since = kill.start
    for fault in reversed(record.faults):
        is_recent = fault.start < since <= fault.end + RETRY_SECONDS
        if is_recent and fault.kind in OUTAGES and kill.kind == "freeze":
            since = fault.start
    return since - FLUSH_SECONDS


def seamless_join(record):
    runs = record.runs
    for seen in record.sightings:
        run = runs.get(seen.run_id)
        if not seen.is_valid:
            yield f"a stream of {seen.run_id} broke the protocol"
        if not record.agent_text(seen.run_id).startswith(seen.text):
            yield f"a viewer of {seen.run_id} had a gap or a repeat"
        if run and seen.ending and run.code != LOST and seen.text != run.text:
            yield f"a viewer who saw {seen.run_id} end holds other text than is stored"


def one_live_run(record):
    for name, calls in record.calls.items():
        if len(calls) > 1:
            yield f"the agent was called {len(calls)} times for {name}"
    for thread in record.threads.values():
        for earlier, later in pairwise(thread.runs):
            stored = len(earlier.text.split())
            tokens = record.calls[earlier.run_id][0].tokens[:stored] if stored else []
            if later.start < earlier.end or any(sent > later.start + 0.01 for _, sent in tokens):
                yield f"{later.run_id} began before {earlier.run_id} was over"


def one_ending(record):
    runs, faults = record.runs, [fault for fault in record.faults if fault.kind != "greed"]
    for seen in record.sightings:
        if seen.ending and seen.run_id in runs and seen.ending != runs[seen.run_id].status:
            yield f"{seen.run_id} was said to have {seen.ending}, but {runs[seen.run_id].status}"
    for run in runs.values():
        if run.status == "live":
            yield f"{run.run_id} never ended"
        # Each further fault may hit the instance or the database that would have recovered it.
        latest = max(
            (f.end if f.kind in OUTAGES else f.start for f in faults if f.start <= run.end),
            default=0,
        )
        if run.code == LOST and run.end - max(latest, run.start) > RECOVERY_SECONDS:
            yield f"{run.run_id} was failed too late"


def no_poisoned_thread(record):
    for name, thread in record.threads.items():
        if not (thread.loads and thread.takes_a_turn):
            yield f"the thread {name} no longer works"


def isolation(record):
    owners = {}
    for name, calls in record.calls.items():
        for call in calls:
            if owners.setdefault(call.memory, (call.user, call.thread)) != (call.user, call.thread):
                yield f"{name} shared the agent's memory with another thread"
            if any(not text.startswith(f"{call.user}-") for text in [name, *call.shown]):
                yield f"the agent of {name} was shown another user's text"
    for seen in record.sightings:
        if any(not word.startswith(f"{seen.user}-") for word in [seen.run_id, *seen.text.split()]):
            yield f"{seen.user} saw another user's text"


def no_harm(turns):
    """Its record is of conversations that were held both straight and through Threadkeep."""
    names = {}
    for turn in turns:
        if turn.error or len(turn.given) != 1:
            yield f"{turn.name} failed: {turn.error or f'{len(turn.given)} calls of the agent'}"
            continue
        [given] = turn.given
        got, wanted = comparable(given), comparable(turn.expected)
        for key in sorted(got.keys() | wanted.keys()):
            if got.get(key) != wanted.get(key):
                yield f"{turn.name} has the {key} {got.get(key)}, not {wanted.get(key)}"
        if got != wanted:
            continue
        # An agent with a memory knows a message by its id, however that was altered.
        for ours, theirs in zip(given["messages"], turn.expected["messages"], strict=True):
            known = names.setdefault((given["threadId"], theirs["id"]), ours["id"])
            if known != ours["id"] and not is_stand_in(ours):
                yield f"{turn.name} has the message {known} as {ours['id']}"
        if len({message["id"] for message in given["messages"]}) < len(given["messages"]):
            yield f"{turn.name} has two messages with one id"


def no_noisy_neighbour(record):
    for run in record.runs.values():
        is_bad = any(call.breaks_the_protocol for call in record.calls.get(run.run_id, []))
        met = {
            fault.kind
            for fault in record.faults
            if fault.start <= run.end and run.start <= fault.end + RETRY_SECONDS
        }
        if run.status == "failed" and not is_bad and met == {"greed"}:
            yield f"{run.run_id} failed with {run.code} beside a greedy caller"
    if record.peak_mib > MOST_MIB:
        yield f"a greedy caller took an instance to {record.peak_mib:.0f} MiB"


def runs_outlive_instances(record):
    runs = {n: run for n, run in record.runs.items() if n.partition("-")[0] in record.outliving}
    for name, run in runs.items():
        calls = record.calls.get(name, [])
        if len(calls) > 1:
            yield f"the agent was called {len(calls)} times for {name}"
        is_bad = run.code == "AGENT_VIOLATION" and any(c.breaks_the_protocol for c in calls)
        if run.status == "failed" and not is_bad:
            yield f"{name} failed with {run.code}"
        sent = record.agent_text(name)
        if not sent.startswith(run.text) or (run.status != "stopped" and run.text != sent):
            yield f"{name} lost a token"
    for seen in record.sightings:
        if seen.run_id in runs and not runs[seen.run_id].text.startswith(seen.text):
            yield f"{seen.run_id} lost a token that was shown"


CHECKERS = [
    acknowledged_is_durable,
    bounded_loss,
    seamless_join,
    one_live_run,
    one_ending,
    no_poisoned_thread,
    isolation,
    no_noisy_neighbour,
    runs_outlive_instances,
]


def violations(record):
    return [f"{checker.__name__}: {found}" for checker in CHECKERS for found in checker(record)]
