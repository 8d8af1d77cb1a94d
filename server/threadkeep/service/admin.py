"""All that a transport can call across users."""

from threadkeep.service.core import Core


class Admin:
    """Each operation is the method of the subsystem that owns it, and is described there."""

    def __init__(self, core: Core) -> None:
        self.list_threads = core.reports.threads
        self.list_live_runs = core.reports.live_runs
        self.list_feedback = core.reports.feedback
        self.get_usage = core.reports.usage
        self.export_user = core.exports.of_user
        self.import_thread = core.imports.load
        self.erase_user = core.user_erasure.erase
