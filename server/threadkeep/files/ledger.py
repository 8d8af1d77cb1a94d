"""What follows from a thread's edits: its files at a run, and what moving its head takes."""

from collections.abc import Container, Mapping
from typing import NamedTuple

from threadkeep.store.records import Edit, Edits, Version

Files = dict[str, Version]

# Stands for the whole workspace, among the edits of a run after which it could not be compared.
UNSEEN: Edits = {".": Edit(None, None, is_doubtful=True)}


class FileChange(NamedTuple):
    """One file's part in a move of the head."""

    path: str
    found: Version | None
    wanted: Version | None
    is_conflict: bool
    is_applied: bool


def files_at(ledger: Mapping[int, Edits], branch: Container[int]) -> Files:
    """The files of a branch. One that only other runs changed is as the first of them found it."""
    versions: dict[str, Version | None] = {}
    for number in sorted(n for n in ledger if n > 0):
        for path, edit in ledger[number].items():
            if number in branch:
                versions[path] = edit.after
            else:
                versions.setdefault(path, edit.before)
    return {path: version for path, version in versions.items() if version}


def between(ledger: Mapping[int, Edits], here: Container[int], there: Container[int]) -> Edits:
    """The edits that lead from one branch to another: undoing the one, and redoing the other."""
    runs = sorted(number for number in ledger if number > 0)
    undone = _combined([ledger[n] for n in runs if n in here and n not in there])
    redone = _combined([ledger[n] for n in runs if n in there and n not in here])
    moves = {path: Edit(edit.after, edit.before, edit.is_doubtful) for path, edit in undone.items()}
    for path, edit in redone.items():
        start = moves.get(path, edit)
        moves[path] = Edit(start.before, edit.after, start.is_doubtful or edit.is_doubtful)
    return {path: edit for path, edit in moves.items() if edit.before != edit.after}


def unseen_between(
    ledger: Mapping[int, Edits], here: Container[int], there: Container[int]
) -> list[FileChange]:
    """A conflict on the whole workspace, if a move passes a run whose edits are not all known."""
    passed = [edits for n, edits in ledger.items() if (n in here) != (n in there)]
    unknown = Version("", 0)
    return [
        FileChange(path, unknown, unknown, is_conflict=True, is_applied=False)
        for path in UNSEEN
        if any(path in edits for edits in passed)
    ]


def file_changes(
    moves: Edits, found: Files | None, *, is_new: bool, force: bool
) -> list[FileChange]:
    """Hold a move against what a workspace has. In one that `is_new`, missing files are normal."""
    planned = []
    for path, (expected, wanted, is_doubtful) in sorted(moves.items()):
        current = expected if found is None else found.get(path)
        if current != wanted:
            is_conflict = (is_doubtful or current != expected) and not (is_new and current is None)
            is_tracked = all(version.hash for version in (current, wanted) if version)
            is_applied = is_tracked and (force or not is_conflict)
            planned.append(
                FileChange(path, current, wanted, is_conflict or not is_tracked, is_applied)
            )

    staying = (found or {}).keys() - {s.path for s in planned if s.is_applied and not s.wanted}
    folders = {folder for path in staying for folder in folders_above(path)}

    def is_blocked(path: str) -> bool:
        return path in folders or not staying.isdisjoint(folders_above(path))

    return [
        each._replace(is_conflict=True, is_applied=False)
        if each.wanted and is_blocked(each.path)
        else each
        for each in planned
    ]


def folders_above(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts))]


def _combined(runs: list[Edits]) -> Edits:
    """Several runs' edits as one. A file that changed between two of them is in doubt."""
    combined: Edits = {}
    for edits in runs:
        for path, edit in edits.items():
            if earlier := combined.get(path):
                is_doubtful = (
                    earlier.is_doubtful or edit.is_doubtful or earlier.after != edit.before
                )
                edit = Edit(earlier.before, edit.after, is_doubtful)
            combined[path] = edit
    return combined
