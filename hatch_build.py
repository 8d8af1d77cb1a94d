"""Builds the web chat into the package, wherever the package is built from source.

THREADKEEP_BUILD_CHAT is `auto` (if it can be built), `always` (or fail) or `never`.
"""

import os
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_STEPS = (["npm", "ci", "--include=dev", "--no-audit", "--no-fund"], ["npm", "run", "build"])


class ChatHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        mode = os.environ.get("THREADKEEP_BUILD_CHAT") or "auto"
        if mode not in ("auto", "always", "never"):
            self.app.abort("THREADKEEP_BUILD_CHAT: expected auto, always or never")
        try:
            for step in () if mode == "never" else _STEPS:
                subprocess.run(step, cwd=Path(self.root, "clients/web"), check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            problem = f"The web chat was not built. It needs Node.js 26 or later: {error}"
            (self.app.abort if mode == "always" else self.app.display_warning)(problem)
