"""The frameworks under test, and the little that a scenario must know of each."""

from dataclasses import dataclass, field

from tests.frameworks.model import calls


@dataclass(frozen=True)
class Framework:
    name: str
    title: str
    # Its directory under agents/, and its path on that program's server.
    program: str
    path: str = "/"
    # What its recipe gives to --agent-reads.
    reads: str = "messages"
    # The payload that approves a call.
    yes: dict = field(default_factory=lambda: {"approved": True})
    # How many messages it keeps, if it trims them.
    window: int | None = None
    # What it does when Threadkeep hangs up: "stops", "finishes the model call" or "runs on".
    after_stop: str = "stops"
    # The scenarios that fail even with a client wired straight to it, and why.
    cannot: dict = field(default_factory=dict)

    def paints(self, colour):
        """The model's reply that sets the shared state."""
        if self.program == "mastra":
            return calls("updateWorkingMemory", {"memory": {"colour": colour}})
        return calls("paint", {"colour": colour})

    def approves(self, count):
        """The payload that approves this many calls. LangChain asks about them all at once."""
        return {"decisions": [self.yes] * count} if self.program == "langgraph" else self.yes

    def keeps(self, marks):
        """What is left of a conversation once the framework has trimmed it."""
        if self.window is None:
            return marks
        newest = marks[-self.window :]
        return newest[next(index for index, mark in enumerate(newest) if mark[0] == "U") :]


_LANGGRAPH = {
    "program": "langgraph",
    "yes": {"type": "approve"},
    "after_stop": "finishes the model call",
}
_NO_APPROVALS = dict.fromkeys(
    ["approval", "two_approvals", "abandoned_approval", "queue_behind_approval"],
    "its adapter cannot pause a tool, and takes `wait_for_event` for the tool's failure",
)
_ONLY_THE_LAST = {"two_approvals": "its adapter runs only the last of the approved calls"}
_NO_CALLS = {"call_by_the_client": "its adapter takes a result only for a call that it has made"}
_STRAY_RESULT = {"two_approvals": "its adapter sends the model a result that has no call"}

FRAMEWORKS = {
    framework.name: framework
    for framework in [
        Framework("langgraph", "LangGraph", **_LANGGRAPH),
        Framework("trimming", "LangGraph, trimming", path="/trimming", window=5, **_LANGGRAPH),
        Framework("summarising", "LangGraph, summarising", path="/summarising", **_LANGGRAPH),
        Framework("pydantic-ai", "Pydantic AI", "pydantic-ai"),
        Framework(
            "adk", "Google ADK", "adk", after_stop="runs on", cannot=_ONLY_THE_LAST | _NO_CALLS
        ),
        Framework(
            "agno", "Agno", "agno", "/agui", reads="last", yes={"accepted": True}, cannot=_NO_CALLS
        ),
        Framework("strands", "Strands", "strands"),
        Framework("strands-sessions", "Strands with sessions", "strands", "/sessions", "last"),
        Framework("microsoft", "Microsoft Agent Framework", "microsoft", cannot=_STRAY_RESULT),
        Framework(
            "llamaindex",
            "LlamaIndex",
            "llamaindex",
            "/run",
            after_stop="runs on",
            cannot=_NO_APPROVALS,
        ),
        Framework("mastra", "Mastra", "mastra"),
    ]
}
