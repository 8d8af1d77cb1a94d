"""Reading a thread, committing its next version, and the chores that a commit leaves."""
