"""A backend that calls its model itself, and gets history, rejoin, stop and crash safety.

Start `threadkeep serve --agent none`. Then: python recording_backend.py THREAD MESSAGE
"""

import os
import sys
from typing import Any

from openai import OpenAI

from threadkeep.client import Client

thread_id, text = sys.argv[1:]
model = OpenAI().chat.completions  # It reads OPENAI_BASE_URL and OPENAI_API_KEY.
with Client("127.0.0.1:50051") as client, client.thread(thread_id).record(text) as run:
    messages: Any = [{"role": each.role, "content": each.content} for each in run.input.messages]
    with model.create(model=os.environ["OPENAI_MODEL"], messages=messages, stream=True) as chunks:
        for chunk in chunks:
            for choice in chunk.choices:
                run.write(choice.delta.content or "")
