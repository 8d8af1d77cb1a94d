"""What a thread and a run are, and how they may change. No I/O, no clock and no randomness."""
