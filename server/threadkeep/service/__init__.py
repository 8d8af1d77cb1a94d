"""The one door between the transports and the rest: `Service`, and the values that pass it."""

from threadkeep.auth.budgets import Visit
from threadkeep.auth.caller import Caller
from threadkeep.commands.adding import Given
from threadkeep.commands.branches import How, Moved
from threadkeep.commands.update import Amendment
from threadkeep.files.ledger import FileChange
from threadkeep.limits import PAGE_BYTES
from threadkeep.runs.inflow import End, Ended, Inflow, Notice, Push, Started
from threadkeep.runs.request import IfBusy, RunRequest
from threadkeep.service.admin import Admin
from threadkeep.service.facade import Service
from threadkeep.store.paging import Whose
from threadkeep.store.queries import ListedThread
from threadkeep.threads.items import Queued
from threadkeep.views.listed_runs import ListedRun
from threadkeep.views.listing import ListedMessage
from threadkeep.views.selection import Selection
from threadkeep.views.view import Client, Frame, SendFrame, Transport, View, wants_inline
from threadkeep.views.watch import Update

__all__ = [
    "PAGE_BYTES",
    "Admin",
    "Amendment",
    "Caller",
    "Client",
    "End",
    "Ended",
    "FileChange",
    "Frame",
    "Given",
    "How",
    "IfBusy",
    "Inflow",
    "ListedMessage",
    "ListedRun",
    "ListedThread",
    "Moved",
    "Notice",
    "Push",
    "Queued",
    "RunRequest",
    "Selection",
    "SendFrame",
    "Service",
    "Started",
    "Transport",
    "Update",
    "View",
    "Visit",
    "Whose",
    "wants_inline",
]
