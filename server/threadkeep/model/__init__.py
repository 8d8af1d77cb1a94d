"""What a thread and a run are, and how they may change. No I/O, no clock and no randomness.

    thread        the one record that says how a thread stands
    transitions   every way in which that record may change: starts, endings, stops, the queue
    facts         what a commit did, and the chores that it left
    run           one run's events, as a log and as messages
    summary       what is kept of a run besides its log

Times and random ids come in as arguments, so the same inputs always give the same thread.
"""
