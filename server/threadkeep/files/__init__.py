"""A thread's files. Each run stores its edits, so the files at any run follow from its branch.

The workspace belongs to the user and is shared by all of their threads. So a thread knows only
the paths that its own runs changed, and moving its head touches only those.
"""
