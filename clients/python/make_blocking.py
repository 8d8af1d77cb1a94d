"""Writes the blocking client from the async one, so that both have plain methods, written once."""

import re
from pathlib import Path

CLIENT = Path(__file__).parent / "threadkeep/client"
REWRITES = {
    r"\b(async|await) ": "",
    r"\bAsync(?=[A-Z])": "",
    r"\ba(?=closing\b|close\b|next\()": "",
    r"__a(?=enter__|exit__|iter__|next__)": "__",
    r"\bclient\.aio\.": "client.blocking.",
}

for source in (CLIENT / "aio").glob("*.py"):
    text = source.read_text() if source.stem != "__init__" else ""
    for pattern, replacement in REWRITES.items():
        text = re.sub(pattern, replacement, text)
    notice = f"# Generated from ../aio/{source.name} by `make generate`. Do not edit.\n"
    (CLIENT / "blocking" / source.name).write_text(notice + text)
