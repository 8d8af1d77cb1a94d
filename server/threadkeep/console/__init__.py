"""The commands that talk to a running server, through the Python client."""

from threadkeep.console.chat import chat
from threadkeep.console.importing.command import import_
from threadkeep.console.threads import history, runs, search, stop, threads
from threadkeep.console.users import erase, export, usage

COMMANDS = {
    command.name: command
    for command in (chat, threads, search, history, runs, stop, usage, export, import_, erase)
}
