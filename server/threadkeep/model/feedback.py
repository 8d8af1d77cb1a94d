"""A vote on a message."""

import msgspec


class Vote(msgspec.Struct, frozen=True):
    thread_id: str
    run_id: str
    message_id: str
    # 0 stands for a vote that is taken back, and is never stored.
    rating: int
    comment: str
    time: int
