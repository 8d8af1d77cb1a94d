"""The database: MySQL or SQLite, through SQLAlchemy Core.

A thread is one row that holds a versioned record. Every change replaces that row, on the
condition that its version has not moved, in the same transaction as the rows that go with it.
"""
