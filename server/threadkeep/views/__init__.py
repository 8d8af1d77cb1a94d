"""What callers can read: history, watching, and lists of threads, messages, runs and files."""
