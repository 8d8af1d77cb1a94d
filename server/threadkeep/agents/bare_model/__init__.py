"""A model behind OpenAI's Chat Completions API, as an agent that has no tools of its own."""

import os
from collections.abc import Mapping
from functools import partial

from yarl import URL

from threadkeep.agents.bare_model import advice
from threadkeep.agents.bare_model.completion import Completion
from threadkeep.agents.http import HttpAgent
from threadkeep.agents.pacing import Pacer
from threadkeep.agents.translated import TranslatedAgent
from threadkeep.errors import SetupError

_OPENAI = "https://api.openai.com/v1"
_ROUTE = "/chat/completions"


def agent(
    model: str, system_prompt: str, headers: Mapping[str, str], pacer: Pacer
) -> TranslatedAgent:
    base, key = (os.environ.get(f"OPENAI_{name}", "").strip() for name in ("BASE_URL", "API_KEY"))
    if not base and not key:
        raise SetupError(
            "--model: set OPENAI_API_KEY, or OPENAI_BASE_URL for a server that needs no key, "
            "such as http://127.0.0.1:11434/v1"
        )
    if not (key.isascii() and key.isprintable()):
        raise SetupError("OPENAI_API_KEY: it has a character that no header can hold")
    bearer = {"authorization": f"Bearer {key}"} if key else {}
    explain = partial(advice.for_refusal, model)
    http = HttpAgent(_endpoint(base or _OPENAI), {**bearer, **headers}, pacer, explain)
    # A caller's headers are for the team's own agents, and a model may be another company's.
    return TranslatedAgent(http, partial(Completion, model, system_prompt), forwards=False)


def _endpoint(base: str) -> URL:
    try:
        url = URL(base)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise SetupError("OPENAI_BASE_URL: expected a URL, such as http://127.0.0.1:11434/v1")
    return url.with_path(url.path.rstrip("/").removesuffix(_ROUTE) + _ROUTE, keep_query=True)
