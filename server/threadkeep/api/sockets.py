"""How many sockets callers may take, so that some are left for agents and the database."""

import resource

_WITH_NO_LIMIT = 2**20


def share_of_files(share: float) -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return int(share * (_WITH_NO_LIMIT if soft == resource.RLIM_INFINITY else soft))
