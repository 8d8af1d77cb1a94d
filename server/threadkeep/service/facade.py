"""All that a transport can call."""

import time
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import ExitStack, aclosing, contextmanager
from functools import partial
from typing import Any

from threadkeep.agui.events import Json
from threadkeep.auth.caller import Caller, EndUser
from threadkeep.commands.feedback import set_feedback
from threadkeep.commands.update import update_thread
from threadkeep.errors import Error, internal_errors, only_for_backends
from threadkeep.model.cursor import Cursor
from threadkeep.model.keys import ThreadKey
from threadkeep.runs.request import RunRequest
from threadkeep.runs.side import SideRun
from threadkeep.service.admin import Admin
from threadkeep.service.core import Core
from threadkeep.views.attachments import for_sender, guarded
from threadkeep.views.item_run import run_of_item
from threadkeep.views.view import Frame, Options, View
from threadkeep.views.viewer import Viewer
from threadkeep.views.watch import Update, Watch


class Service:
    """Each operation is the method of the subsystem that owns it, and is described there."""

    def __init__(self, core: Core) -> None:
        self._core, self._admin = core, Admin(core)
        self.settings = core.settings
        self.keep_running = core.supervisor.keep_running

        self.admit = core.gate.admit
        self.identify = core.gate.identify
        self.viewing = core.gate.viewing

        self.request = core.attaching.request
        self.stop = core.stopper.stop
        self.check_ticket = core.recording.check_ticket
        self.record = core.recording.start
        self.record_item = core.recording.start_item
        self.resume_recording = core.recording.resume
        self.get_run = core.outcomes.get
        self.list_runs = core.listing.runs
        self.list_run_events = core.listing.events

        self.list_messages = core.listing.messages
        self.get_message = core.listing.message
        self.add_messages = core.adding.add
        self.set_feedback = partial(set_feedback, core.threads, core.feeds)
        self.list_threads = core.thread_reader.page
        self.search = core.search.page
        self.watch_threads = core.thread_lists.watch
        self.get_thread = core.thread_reader.get
        self.update_thread = partial(update_thread, core.threads)
        self.delete_thread = core.deletion.delete
        self.rollback = core.branches.rollback
        self.cancel_rollback = core.branches.cancel_rollback
        self.switch_branch = core.branches.switch

        self.enqueue = core.sending.enqueue
        self.list_queue = core.thread_reader.queue
        self.check_quota = core.quota.check
        self.edit_item = core.queues.edit
        self.move_item = core.queues.move
        self.remove_item = core.queues.remove
        self.send_now = core.queues.send_now

        self.list_files = core.file_reader.page
        self.read_file = core.file_reader.read

        self._attachments = core.attachment_reader
        self.open_attachment = core.attachment_reader.open
        self.with_urls = core.attachment_reader.with_urls
        self.with_attachments = core.attachment_reader.shown

    async def run(
        self, request: RunRequest, view: View, cursor: Cursor | None
    ) -> AsyncGenerator[Frame]:
        """Store a request, or refuse it, and then give the stream of its run."""
        core, key = self._core, request.key
        view = guarded(for_sender(view, request))
        sent = await core.sending.send(request)
        if sent.tap:
            viewer = Viewer(view)
            frames = viewer.from_start(sent.reading, sent.tap, is_stale=sent.is_stale)
            frames = core.history.across_moves(key, viewer, frames, is_one_run=True)
        else:
            frames = run_of_item(core.threads, core.history, key, sent.run_id, view, cursor)
        return self._attachments.frames(key, view, frames)

    def snapshot(self, key: ThreadKey, view: View, cursor: Cursor | None) -> AsyncGenerator[Frame]:
        frames = self._core.history.snapshot(key, guarded(view), cursor)
        return self._attachments.frames(key, view, frames)

    async def side_run(
        self, caller: Caller, key: ThreadKey, run_input: Json, base_url: str, place: ExitStack
    ) -> AsyncGenerator[Frame]:
        """Refuse a side run, or give its stream. It counts as a live run until `place` closes."""
        core = self._core
        run_input, held = await core.attaching.borrow(key, run_input)
        request = RunRequest.of(caller, key, run_input)
        run = SideRun(request, held, core.agents, core.registry.tasks, self.settings)
        core.pace.check(caller)
        place.enter_context(core.registry.side_run(request.key, request.caller.policy))
        core.pace.count(caller)

        async def frames() -> AsyncGenerator[Frame]:
            async with aclosing(run.events()) as batches:
                async for events in batches:
                    yield Frame([self._attachments.signed(held.key, base_url, e) for e in events])

        return frames()

    def watch(
        self, key: ThreadKey, view: View, cursor: Cursor | None, expires_at: float | None
    ) -> AsyncGenerator[Frame | Update]:
        watch = Watch(self._core.threads, self._core.history, key, guarded(view))
        return self._attachments.frames(key, view, watch.updates(cursor, expires_at))

    async def upload(self, key: ThreadKey, data: bytes, media_type: str, base_url: str) -> Json:
        """Store an attachment, and give the source that stands for it in a content part."""
        reference = await self._core.attaching.upload(key, data, media_type)
        source = {"type": "url", "value": str(reference), "mimeType": media_type}
        return self.with_urls(key, base_url, source)

    async def check_creation(self, caller: Caller, key: ThreadKey) -> None:
        """Making a thread counts as a start does, or an end user could make any number."""
        await self._core.quota.check(caller, key)
        self._core.pace.check(caller)
        self._core.pace.count(caller)

    def admin_for(self, caller: Caller) -> Admin:
        if not caller.policy.is_trusted:
            raise only_for_backends("AdminService")
        return self._admin

    def options(self, **asked: Any) -> Options:
        """What was asked for, with the server's defaults where that is None."""
        names = ("follow", "lifecycle", "metadata", "best_effort")
        defaults = {name: getattr(self.settings, f"history_{name}") for name in names}
        given = {name: value for name, value in asked.items() if value is not None}
        return Options(**defaults | given)

    def apps_of(self, user: EndUser | None) -> list[str]:
        """The apps that a caller may use, and that have an agent."""
        agents = self._core.agents
        apps = user.apps if user else [self.settings.app, *agents.named]
        return [app for app in apps if agents.serves(app)]

    @property
    def is_ready(self) -> bool:
        core = self._core
        can_write = core.heartbeat.is_connected and not core.writer.is_failing
        return can_write and not core.registry.is_draining

    @property
    def is_draining(self) -> bool:
        return self._core.registry.is_draining

    def metrics_text(self) -> bytes:
        return self._core.metrics.text()

    @contextmanager
    def handling(self, method: str, headers: Mapping[str, str]) -> Iterator[None]:
        """Time and trace a request, and see that whatever goes wrong in it is an `Error`."""
        began, code = time.perf_counter(), "CANCELLED"
        try:
            with self._core.tracer.request(method, headers), internal_errors(method):
                yield
            code = "OK"
        except Error as error:
            code = error.grpc_code
            raise
        finally:
            self._core.metrics.latency(method, code).observe(time.perf_counter() - began)

    @contextmanager
    def admitting(self, method: str, headers: Mapping[str, str]) -> Iterator[None]:
        """For the steps before `handling`, which count as the request only if they end it."""
        try:
            yield
        except BaseException:
            with self.handling(method, headers):
                raise
