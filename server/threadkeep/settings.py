"""Every option, declared once. `cli` makes a flag and an environment variable of each."""

import re
from base64 import b64decode
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

_UNITS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86400}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Header(NamedTuple):
    name: str
    value: str
    # The one app whose agent gets it, if not all do.
    app: str | None = None


class Target(NamedTuple):
    url: str
    # The one app that it hears of, if not all.
    app: str | None = None


@lru_cache
def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def address(text: str) -> Address:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535 or "/" in host:
        raise ValueError("expected host:port, such as 127.0.0.1:8080")
    return Address(host.strip("[]") or "127.0.0.1", int(port))


def duration(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(ms|s|m|h|d|)", text.lower())
    if not match:
        raise ValueError("expected a duration, such as 100ms, 30s or 5m")
    return float(match[1]) * _UNITS[match[2]]


def short_duration(text: str) -> float:
    if text[-1:].isdigit() and duration(text) >= 10:
        raise ValueError(f"say whether that is {text}ms or {text}s")
    return duration(text)


def count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError("expected a whole number, 0 or more")
    return int(text)


def positive(parse: Callable[[str], float]) -> Callable[[str], float]:
    def checked(text: str) -> float:
        if not (value := parse(text)):
            raise ValueError("expected more than 0")
        return value

    return checked


def route(text: str) -> str:
    if not re.fullmatch(r"[\w./~:@-]*", text):
        raise ValueError("expected a URL path, such as /history")
    return "/" + text.strip("/")


def header_name(text: str) -> str:
    if not _HEADER_NAME.fullmatch(text):
        raise ValueError("expected the name of a header")
    return text.lower()


def header(text: str) -> Header:
    pattern = rf"(?:([^=:/]+?) *= *)?({_HEADER_NAME.pattern}) *: *([^\r\n]*)"
    if not (match := re.fullmatch(pattern, text, re.ASCII)):
        raise ValueError("expected 'Name: value' or 'app=Name: value'")
    return Header(match[2].lower(), match[3], match[1])


def prose(text: str) -> str:
    if not text:
        raise ValueError("expected some text")
    return text


def reading_habit(text: str) -> str:
    app, _, habit = text.rpartition("=")
    return f"{app.strip()}={one_of('messages', 'last')(habit.strip())}".removeprefix("=")


def origin(text: str) -> str:
    url = urlsplit(text.lower())
    if not url.scheme or not url.netloc or url.path.strip("/") or "*" in text:
        raise ValueError("expected one origin, such as http://localhost:5173")
    default_port = {"http": ":80", "https": ":443"}.get(url.scheme, "")
    return f"{url.scheme}://{url.netloc.removesuffix(default_port)}"


def public_url(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or re.search(r"[?#@\s]", text):
        raise ValueError("expected a URL, such as https://example.com/chat")
    return url.geturl().rstrip("/")


def target(text: str) -> Target:
    named = re.fullmatch(r"([^=:/]+?) *= *(.+)", text)
    app, url = named.groups() if named else (None, text)
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected a URL, such as https://example.com/hook, or app=URL")
    return Target(url, app)


def signing_secret(text: str) -> bytes:
    try:
        key = b64decode(text.removeprefix("whsec_").rstrip("=") + "==")
    except ValueError:
        key = b""
    if len(key) < 24 or not re.fullmatch(r"(whsec_)?[A-Za-z0-9+/]+=*", text):
        raise ValueError("expected whsec_ and the base64 of at least 24 random bytes")
    return key


def bucket_url(text: str) -> str:
    if not re.fullmatch(r"s3://[a-z0-9][a-z0-9.-]+(/[\w./-]*)?", text, re.ASCII):
        raise ValueError("expected s3://bucket or s3://bucket/prefix")
    return text.rstrip("/")


def secret(least: int) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if len(text) < least:
            raise ValueError(f"expected at least {least} characters, or it could be guessed")
        return text

    return checked


def one_of(*choices: str) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"expected {' or '.join(choices)}")
        return text.lower()

    return checked


@dataclass(frozen=True)
class Option:
    help: str
    default: str | bool | None = None
    parse: Callable[[str], Any] = str
    repeats: bool = False


def option(help: str, default: str | bool | None = None, parse: Callable[[str], Any] = str) -> Any:
    value = parse(default) if isinstance(default, str) else default
    return field(default=value, metadata={Option: Option(help, default, parse)})


def repeated(help: str, parse: Callable[[str], Any] = str) -> Any:
    return field(default=(), metadata={Option: Option(help, None, parse, repeats=True)})


@dataclass(frozen=True, kw_only=True, repr=False)  # It holds secrets.
class Settings:
    http: Address = option("Where the SSE bridge and Connect listen.", "127.0.0.1:8080", address)
    grpc: Address = option("Where gRPC listens.", "127.0.0.1:50051", address)
    database: str | None = option(
        "mysql://user:password@host:port/db. Without it, SQLite in the data directory."
    )
    database_tls: bool = option("Require TLS to MySQL, and check its certificate.", False)
    database_ca: Path | None = option(
        "The certificates that vouch for MySQL's, in place of the system's. Implies TLS.",
        None,
        Path,
    )
    blobs: str | None = option(
        "s3://bucket/prefix, to keep attachments and files there and not in the database.",
        None,
        bucket_url,
    )
    migrate: bool = option("Create and migrate the tables at start.", True)
    data_dir: Path = option("Where local files are kept.", ".threadkeep", Path)
    pool_size: int = option("Database connections for reading.", "8", positive(count))
    spool_mib: int = option("The most that the spool may hold during an outage.", "1024", count)
    retention: float = option("Delete threads that are idle for longer. 0 is never.", "0", duration)
    search: bool = option("Keep an index by which threads can be searched.", True)
    webhook: Sequence[Target] = repeated(
        "A URL to tell of ended runs, held queues, votes and deletions. app=URL is for one app.",
        target,
    )
    webhook_secret: Sequence[bytes] = repeated(
        "whsec_..., which webhooks are signed with. With several, each signs.", signing_secret
    )

    agent: Sequence[Any] = repeated(
        "An AG-UI URL, ai-sdk:URL of a route of the AI SDK, "
        "or module:attribute of an async generator function. "
        "'none' if runs come only through RecordRun. app=TARGET serves one app. "
        "Without any, or --model, the demo agent."
    )
    model: Sequence[str] = repeated(
        "A model at OPENAI_BASE_URL, to answer in place of an agent. app=NAME serves one app."
    )
    system_prompt: Sequence[str] = repeated(
        "What --model is told first. app=TEXT is for one app.", prose
    )
    titles: str | None = option("The app whose agent names each thread after its first answer.")
    app: str = option("The app of a request that names none.", "default")
    agent_header: Sequence[Header | tuple[str, str]] = repeated(
        "'Name: value' to send to all agents, or 'app=Name: value' to send to one app's.", header
    )
    forward_header: Sequence[str] = repeated(
        "A request header to pass on to agents, besides those of tracing.", header_name
    )
    seal_key: Sequence[str] = repeated(
        "Encrypts the forwarded headers of queued messages, so that any instance can send those. "
        "The first is used, and the others can still be read.",
        secret(32),
    )
    context_messages: int = option(
        "The most user and assistant text messages that an agent is shown. 0 is all.", "0", count
    )
    context_kib: int = option("The most text that an agent is shown. 0 is all.", "400", count)
    agent_reads: Sequence[str] = repeated(
        "'messages' if the agent reads earlier messages, or 'last' if it reads only the last one. "
        "app=... is for one app. Without it, earlier turns are also retold in the context.",
        reading_habit,
    )
    agent_retry: float = option(
        "How long to keep trying an agent that is unreachable or busy. 0 is once.", "30s", duration
    )
    run_timeout: float = option("A run that takes longer fails. 0 is never.", "1h", duration)
    idle_timeout: float = option(
        "A run whose agent is silent for longer fails. 0 is never.", "10m", duration
    )
    reattach_timeout: float = option(
        "How long a run that has lost its sidecar or recorder waits for it.",
        "60s",
        positive(duration),
    )
    keep_raw: bool = option(
        "Pass on and store RAW events and rawEvent, which may hold system prompts.", False
    )
    queue_delay: float = option("The pause before a queued message runs.", "100ms", short_duration)
    flush_interval: float = option(
        "How often the events of live runs are stored.", "100ms", positive(short_duration)
    )
    flush_events: int = option(
        "A run with this many merged events pending is stored sooner.", "3", positive(count)
    )

    workspace: Any = option(
        "A folder for agents' files, or module:attribute of a Workspace for a remote sandbox."
    )
    workspace_ignore: Sequence[str] = repeated("A gitignore pattern of files to leave alone.")
    max_file_mib: int = option("A larger file is listed, but never touched.", "16", positive(count))

    base_path: str = option("The prefix of every HTTP route.", "/", route)
    public_url: str | None = option(
        "Where browsers reach the HTTP routes, for the URLs of attachments.", None, public_url
    )
    history_path: str = option("The route that gives history.", "/history", route)
    cancel_path: str = option("The route that stops a run.", "/cancel", route)
    history_follow: bool = option("By default, history goes on with a live run.", True)
    history_lifecycle: bool = option("By default, history shows runs' starts and endings.", False)
    history_metadata: bool = option(
        "By default, history has authors and times. Also stores each run's forwardedProps.", False
    )
    history_best_effort: bool = option("By default, history skips damaged events.", False)
    heartbeat: float = option("How often an SSE stream gets a comment.", "15s", positive(duration))
    cors_origin: Sequence[str] = repeated("A web origin that may call.", origin)
    auth: str | None = option(
        "'none' allows addresses other than loopback with no authentication.", None, one_of("none")
    )

    service_key: Sequence[str] = repeated("A bearer token that may act as any user.", secret(16))
    jwt_secret: str | None = option("The shared secret of end users' JWTs.", None, secret(32))
    jwt_jwks_url: str | None = option("Where the public keys of end users' JWTs are published.")
    jwt_issuer: str | None = option("The iss claim that a JWT must have.")
    jwt_audience: str | None = option("The audience that a JWT must be for.")
    jwt_audience_claim: str = option("The claim that must have --jwt-audience.", "aud")
    jwt_user_claim: str = option("The claim that names the user.", "sub")
    jwt_apps_claim: str = option("The claim that lists the apps that the user may use.", "apps")
    auth_resolver: Any = option("module:attribute of a function from a request to (app, user).")
    private_state: Sequence[str] = repeated(
        "A key of the state that end users can neither see nor change."
    )
    tls_cert: Path | None = option("A PEM certificate chain. Both ports then use TLS.", None, Path)
    tls_key: Path | None = option("The certificate's PEM private key.", None, Path)

    max_runs: int = option("The most live runs on this instance.", "5000", positive(count))
    max_viewers: int = option("The most open streams on this instance.", "20000", positive(count))
    max_user_runs: int = option("The most live runs of one end user here.", "50", positive(count))
    max_user_viewers: int = option(
        "The most open streams of one end user here.", "200", positive(count)
    )
    max_calls: int = option(
        "The most calls that await their first response on this instance.", "10000", positive(count)
    )
    max_user_calls: int = option("The same for one end user here.", "100", positive(count))
    max_flight_mib: int = option(
        "The most that requests and unread responses may hold on this instance.",
        "512",
        positive(count),
    )
    max_user_flight_mib: int = option("The same for one end user here.", "64", positive(count))
    max_user_starts: int = option(
        "The most runs that one end user may start or queue here in a minute.",
        "300",
        positive(count),
    )
    max_user_stored_mib: int = option(
        "The most that one end user may store. 0 is no limit.", "10240", count
    )
    client_timeout: float = option(
        "How long a caller may stall in sending a request or reading a response.",
        "30s",
        positive(duration),
    )

    log_format: str = option("text, or json for one object a line.", "text", one_of("text", "json"))
    shutdown_grace: float | None = option(
        "How long live runs may go on after SIGTERM. Without it, until they end if there are "
        "other instances, and 8s if not.",
        None,
        duration,
    )
    log_level: str = option(
        "debug, info, warning or error.", "info", one_of("debug", "info", "warning", "error")
    )

    def reads_of(self, app: str) -> str | None:
        """What `--agent-reads` says of an app's agent."""
        habits = {whose: habit for whose, _, habit in (h.rpartition("=") for h in self.agent_reads)}
        return habits.get(app) or habits.get("")

    @property
    def authenticates(self) -> bool:
        return bool(self.service_key or self.jwt_secret or self.jwt_jwks_url or self.auth_resolver)

    @property
    def is_local(self) -> bool:
        """Whether only being on loopback keeps others out."""
        return not self.authenticates and self.auth is None

    @property
    def database_url(self) -> str:
        return self.database or f"sqlite:///{quote(str(self.data_dir / 'threadkeep.db'))}"
