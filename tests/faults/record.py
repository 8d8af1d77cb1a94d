"""What happened in a campaign, as the clients, the agent and the database each tell it."""

from dataclasses import dataclass, field


@dataclass
class Fault:
    kind: str
    start: float
    end: float


@dataclass
class AgentCall:
    user: str
    thread: str
    memory: str
    shown: list[str]
    breaks_the_protocol: bool = False
    # Each token, with the time at which it was sent.
    tokens: list[tuple[str, float]] = field(default_factory=list)

    @property
    def text(self):
        return "".join(token for token, _ in self.tokens)


@dataclass
class Sighting:
    """What one viewer came to hold of one run, over any number of connections."""

    user: str
    thread: str
    run_id: str
    text: str
    ending: str | None
    is_valid: bool = True


@dataclass
class Ack:
    kind: str
    user: str
    thread: str
    name: str


@dataclass
class StoredRun:
    run_id: str
    status: str
    code: str
    start: float
    end: float
    text: str
    is_rolled_back: bool


@dataclass
class StoredThread:
    # Oldest first.
    runs: list[StoredRun]
    queue: list[str]
    loads: bool
    takes_a_turn: bool


@dataclass
class Record:
    """A message, its queue item and its run share one name, which starts with its user's."""

    faults: list[Fault] = field(default_factory=list)
    calls: dict[str, list[AgentCall]] = field(default_factory=dict)
    sightings: list[Sighting] = field(default_factory=list)
    acks: list[Ack] = field(default_factory=list)
    # Removals that were asked for, whether or not the answer came back.
    removals: set[str] = field(default_factory=set)
    # The users whose runs come through the sidecar or `RecordRun`.
    outliving: set[str] = field(default_factory=set)
    # The most memory that an instance had beside a greedy caller.
    peak_mib: float = 0
    threads: dict[tuple[str, str], StoredThread] = field(default_factory=dict)

    @property
    def runs(self):
        return {run.run_id: run for thread in self.threads.values() for run in thread.runs}

    def agent_text(self, run_id):
        return "".join(call.text for call in self.calls.get(run_id, [])[:1])
