"""The search index: which terms each run of a thread's current branch has.

    words       text as terms, and a query as words
    snippets    where in a text a query's words are
    sieve       a thread's terms as a Bloom filter, which SQL can test
    indexer     brings threads' entries up to date
    backlog     finds the threads that need that

A search goes over a user's sieves, newest first, and looks at the runs of the few threads that
pass. It works the same on every database, costs a turn two rows, and a deletion leaves no trace.
"""
