"""Uses each helper of a thread's handle, and prints what it gave."""

import json
import sys

from threadkeep.client import Client, ThreadkeepError

with Client(sys.argv[1], user_id="ann") as client:
    thread = client.thread("t")
    print(thread.ask("hi"))
    thread.send("unread")
    print(thread.wait().text)
    print(json.dumps(list(thread.send("two").text())))
    for text in ("fail", "ask"):
        try:
            thread.ask(text)
        except ThreadkeepError as error:
            print(error.reason)
    print(thread.approve().wait().text)
    try:
        for part in thread.send("fail").text():
            print(part)
    except ThreadkeepError as error:
        print(error.reason)
    print(thread.edit("picture", "edited").wait().text)
    print(thread.regenerate().wait().text)
    print(next(client.watch_threads()).threads[0].title)
    print(next(client.admin.usage()).failed_runs)
