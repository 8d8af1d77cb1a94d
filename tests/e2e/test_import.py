"""`threadkeep import`, on files as people save them."""

import gzip
import io
import json
import zipfile

import pytest

from tests.support import events as ev
from tests.support.attachments import data_url, inline, photo
from tests.support.console import as_json, command
from threadkeep.agui.events import omit

LOG = [
    {"threadId": "a", "role": "user", "content": "Héllo", "createdAt": "2020-01-02T03:04:05+01:00"},
    {"thread_id": "b", "role": "user", "content": "你好", "timestamp": 1577930645000},
    {
        "threadId": "a",
        "role": "assistant",
        "content": "Hi",
        "created_at": 1577930646,
        "author": "sam",
    },
]
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in LOG)


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    return data.getvalue()


SAVED = {
    "plain": LINES.encode(),
    "no last newline": LINES.strip().encode(),
    "Notepad": LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "typed by hand": LINES.replace('"user"', '" User"').encode(),
    "PowerShell": LINES.encode("utf-16"),
    "an array": json.dumps(LOG).encode(),
    "spread out": json.dumps(LOG, indent=2).encode(),
    "through jq": "\n".join(json.dumps(each, indent=2) for each in LOG).encode(),
    "gzip": gzip.compress(LINES.encode()),
    "zip": zipped({"logs/a.jsonl": LINES, "__MACOSX/logs/._a.jsonl": b"\0\5", "read.txt": "x"}),
}


@pytest.fixture
def database_url(mysql_url):
    return mysql_url


@pytest.fixture
def saved(tmp_path):
    def save(data, name="file"):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return tmp_path / name

    return save


def lines(*values):
    return "".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in values)


async def test_however_a_log_is_saved_it_is_the_same_threads(keep, agent, saved):
    for at, (how, data) in enumerate(SAVED.items()):
        expected = {"imported": 0 if at else 2, "unchanged": 2 if at else 0, "errors": []}
        assert await as_json(keep, "import", saved(data)) == expected, how
    listed = (await keep.ListMessages(thread_id="a")).messages
    assert [(m.message.content, m.author, m.create_time.seconds) for m in listed] == [
        ("Héllo", "anonymous", 1577930645),
        ("Hi", "sam", 1577930646),
    ]
    assert (await keep.thread(thread_id="b")).update_time.seconds == 1577930645
    assert not agent.inputs


async def test_openai_style_conversations_reach_the_agent_as_ag_ui(keep, agent, saved):
    image = {"type": "image_url", "image_url": {"url": data_url(photo(1))}}
    call = {"id": "c", "type": "function", "function": {"name": "search", "arguments": {"q": 1}}}
    messages = [
        {"role": "system", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "user", "content": [{"type": "input_text", "text": "See"}, image]},
        {"role": "assistant", "content": None, "tool_calls": [call], "refusal": None},
        {"role": "tool", "tool_call_id": "c", "content": {"found": True}},
        {"role": "assistant", "content": "Done.", "reasoning_content": "Hmm"},
    ]
    named = {
        "id": 7,
        "title": "Mine",
        "user_id": "ann",
        "created_at": "2020-01-02",
        "messages": messages,
    }
    file = saved(lines(named, {"messages": messages[-1:]}, [LOG[1] | {"thread_id": None}]))
    assert (await as_json(keep, "import", file))["imported"] == 3
    assert (await as_json(keep, "import", file))["unchanged"] == 3
    thread = await keep.thread(thread_id="7", user_id="ann")
    assert (thread.title, thread.create_time.ToJsonString()) == ("Mine", "2020-01-02T00:00:00Z")
    await keep.say("Next", threadId="7", forwardedProps={"userId": "ann"})
    assert [omit(each, "id") for each in agent.shown] == [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "See"},
                {"type": "image", "source": inline(photo(1))},
            ],
        },
        omit(ev.caller("", "c", '{"q": 1}'), "id"),
        {"role": "tool", "toolCallId": "c", "content": '{"found": true}'},
        {"role": "reasoning", "content": "Hmm"},
        {"role": "assistant", "content": "Done."},
        {"role": "user", "content": "Next"},
    ]


async def test_chatgpts_export(keep, saved):
    def node(parent, role, *parts, content=None, **more):
        content = content or {"content_type": "text", "parts": list(parts)}
        return {"parent": parent, "message": {"author": {"role": role}, "content": content} | more}

    picture = {"content_type": "image_asset_pointer", "asset_pointer": "file-service://file-A1"}
    hidden = {"metadata": {"is_visually_hidden_from_conversation": True}}
    mapping = {
        "root": {"parent": None, "message": None},
        "s": node("root", "system", "Secret", **hidden),
        "u": node("s", "user", picture, "What?", create_time=1700000001.5),
        "old": node("u", "assistant", "Regenerated away"),
        "c": node(
            "u", "assistant", content={"content_type": "code", "text": "1+1"}, recipient="python"
        ),
        "r": node("c", "tool", content={"content_type": "execution_output", "text": "2"}),
        "a": node("r", "assistant", "Two. \ue200cite\ue202turn0\ue201", create_time=1700000009),
    }
    conversation = {"id": "t", "title": "Sums", "create_time": 1700000000.1, "is_archived": True}
    conversations = [conversation | {"mapping": mapping, "current_node": "a"}, {"mapping": {}}]
    files = {
        "conversations.json": json.dumps(conversations),
        "user.json": '{"id": "u"}',
        "file-A1-x.png": b"png",
    }
    said = await command(keep, "import", saved(zipped(files), "export (1).zip"))
    assert ("Imported 1 thread." in said.stdout, "several branches" in said.stderr) == (True, True)
    assert await keep.messages() == [
        ev.user(
            "u", [{"type": "image", "source": inline(b"png")}, {"type": "text", "text": "What?"}]
        ),
        ev.caller("c", "c", '{"input": "1+1"}', "python"),
        ev.tool("c", "2", "r"),
        ev.assistant("a", "Two."),
    ]
    thread = await keep.thread()
    assert (thread.title, thread.archived, thread.update_time.seconds) == ("Sums", True, 1700000009)


@pytest.mark.parametrize(
    ("bad", "naming"),
    [
        ('{"threadId": "a", "role": "user", "content": "cut', "not JSON"),
        ('{"threadId": "a", "role": "user",', "not JSON"),
        ({"threadId": "a", "role": "robot", "content": "x"}, "role: expected one of"),
        ({"threadId": "a", "role": "user", "content": 5}, "content"),
        ({"threadId": "a", "role": "user", "content": [{"type": "odd"}]}, "'odd'"),
        (LOG[0] | {"createdAt": "yesterday"}, "createdAt"),
        ({"threadId": "a", "content": "x"}, "`role`"),
        ("\udce9", "not JSON"),
        ('{"threadId": "a", "role": "user", "content": "Latin-1 \udce9"}', "not UTF-8"),
    ],
)
async def test_a_bad_line_is_named_and_once_mended_keeps_its_place(keep, saved, bad, naming):
    file = saved(lines(LOG[0], "", bad, LOG[2]).encode(errors="surrogateescape"), "log.jsonl")
    said = (await command(keep, "import", file, fails=True)).stderr
    assert f"{file}, line 3: " in said
    assert naming in said
    await command(keep, "import", saved(lines(LOG[0], ev.user("U2") | {"threadId": "a"}, LOG[2])))
    assert await keep.contents({"threadId": "a"}) == ["Héllo", "U2", "Hi"]


async def test_one_bad_conversation_holds_up_no_other(keep, saved):
    good = [{"id": f"t{n}", "messages": [ev.user("U1")]} for n in range(2)]
    odd = {"messages": [ev.user("U1"), {"role": "tool", "content": "x"}]}
    result = await as_json(
        keep, "import", saved(lines(good[0], '{"id": "cut', odd, good[1])), fails=True
    )
    assert (result["imported"], [each["line"] for each in result["errors"]]) == (2, [2, 3])
    assert result["errors"][1]["message"].startswith("messages[1]: toolCallId")
    for data in (b"", b"PK\3\4 cut", gzip.compress(LINES.encode())[:30]):
        assert (await as_json(keep, "import", saved(data), fails=True))["errors"]


async def test_long_interleaved_threads_keep_their_order(keep, saved):
    said = [
        ev.user(f"U{n}", "x" * (n % 7 * 300) or "x") | {"threadId": f"t{n % 2}"}
        for n in range(2400)
    ]
    await command(keep, "import", saved(json.dumps(said, indent=1)))
    assert ev.ids(await keep.messages({"threadId": "t1"})) == ev.ids(said[1::2])
