"""The AG-UI protocol, with no I/O and no clock.

An agent's bytes pass through these in order:

    normalise   one spelling for everything that producers send
    replays     earlier runs that the agent sends again are left out
    intake      ids made unique in the thread, snapshots reduced to what they may change
    fold        verifies each event, and builds the run's messages and state
    log         merges deltas and numbers positions, for storage and resuming

`transcript` joins finished runs, `reopen` lets a viewer into a live one, and `context` builds
what the agent is shown. Events and messages are plain JSON dicts throughout.
"""
