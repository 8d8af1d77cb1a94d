"""What callers can ask to change: sending, the queue, branches, and whole threads."""
