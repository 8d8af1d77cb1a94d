"""Ignore patterns, held against git itself."""

import os
import random
import subprocess
from itertools import product

import pytest

from threadkeep.files.ignoring import Ignored

FOLDERS = ["a", "b", ".c", "d.log"]
NAMES = ["keep", "x.log", "X.LOG", ".env", "#e", "!f", "g ", "{h,i}"]
FILES = [
    "/".join([*above, name])
    for depth in range(3)
    for above in product(FOLDERS, repeat=depth)
    for name in NAMES
]
PARTS = [*FOLDERS, *NAMES, *["*", "**"] * 4, "*.log", "?", "[a-b]", "[!a]*", "[[:upper:]]*", "*e**"]
PARTS += [r"\#e", r"\!f", r"g\ "]
KNOWN = [
    ["a/**", "!a/keep"],
    ["a/**", "!a/b/keep"],
    ["a/**", "!a/**/", "!a/**/keep"],
    ["**", "!*/", "!*.log"],
    ["a/", "!a/keep"],
    ["*.log", "!a"],
]


def random_patterns(chance):
    def pattern():
        parts = chance.choices(PARTS, k=chance.choice([1, 1, 2, 2, 3]))
        start, end = chance.choice(["", "", "/", "!", "!", "!/"]), chance.choice(["", "", "/"])
        return start + "/".join(parts) + end

    return [chance.choice(["**", "a/**", "*.log", ""]), *(pattern() for _ in range(4))]


def test_the_files_that_are_ignored_are_those_that_git_ignores(tmp_path):
    def git(*words):
        alone = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", "-C", tree, *words], env=alone, text=True)

    tree, chance = tmp_path / "tree", random.Random(1)
    for path in FILES:
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).touch()
    git("init", "--quiet")
    git("config", "core.ignoreCase", "false")
    listing = ["ls-files", "-z", "--others"]
    files = git(*listing).split("\0")[:-1]
    for patterns in [*KNOWN, *(random_patterns(chance) for _ in range(300))]:
        (tmp_path / "patterns").write_text("\n".join(patterns) + "\n")
        expected = git(*listing, f"--exclude-from={tmp_path}/patterns").split("\0")[:-1]
        ignored = Ignored(patterns)
        kept = [path for path in files if not ignored.has(path)]
        assert kept == expected, patterns
        # A scan does not enter a folder that is ignored.
        assert not any(ignored.has(path.rpartition("/")[0] + "/") for path in kept if "/" in path)


def test_a_pattern_that_ends_in_a_backslash_is_refused():
    with pytest.raises(ValueError, match="backslash"):
        Ignored(["a\\"])
