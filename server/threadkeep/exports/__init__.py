"""A user's threads as a file, and back.

lines       the format: one JSON object a line
writing     threads as lines
loading     lines as a thread
"""
