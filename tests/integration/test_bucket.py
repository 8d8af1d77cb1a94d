"""Attachments and files in an object store."""

import os
from uuid import uuid4

import pytest

from tests.support import events as ev
from tests.support.attachments import (
    MIB,
    bytes_at,
    fetch,
    photo,
    rows,
    showing,
    sources_in,
    upload,
)
from tests.support.client import refused
from tests.support.files import edit, tree
from tests.support.minio import BUCKET, own_minio
from tests.support.proxy import proxy_to
from tests.support.waiting import until
from threadkeep.errors import SetupError
from threadkeep.store import tables

ONE, TWO = photo(1), photo(2, 2 * MIB + 1)


@pytest.fixture(scope="module")
def minio():
    with own_minio() as server:
        yield server


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


@pytest.fixture
def bucket(minio, monkeypatch, agent):
    """A prefix of its own, in an environment that names only the tests' server."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (minio.variables() | {"NO_PROXY": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    agent.plays(*ev.run())
    return f"s3://{BUCKET}/some/{uuid4()}"


async def sizes_in(minio, bucket):
    return sorted(each["size"] for each in await minio.store(bucket).list().collect_async())


async def test_attachments_are_objects_that_die_with_their_thread(host, agent, minio, bucket):
    keep, other = await host(blobs=bucket), await host(blobs=bucket)
    await keep.say(first := showing("U1", ONE, TWO))
    await other.say(second := showing("U2", TWO))
    assert agent.shown == [first, second]
    sources = sources_in(await keep.messages())
    assert [await bytes_at(keep, each) for each in sources] == [ONE, TWO, TWO]
    part = await fetch(keep, sources[1]["value"], Range=f"bytes={MIB - 1}-")
    assert part.data == TWO[MIB - 1 :]
    assert await sizes_in(minio, bucket) == [len(ONE), len(TWO)]
    assert await rows(keep, tables.blobs) == []

    await upload(keep, b"of another thread", threadId="other")
    await other.DeleteThread()
    again = await upload(keep, ONE)

    async def is_erased():
        return await sizes_in(minio, bucket) == [len(b"of another thread"), len(ONE)]

    await until(is_erased)
    assert await bytes_at(keep, again) == ONE


async def test_files_are_objects_and_follow_a_rollback(host, agent, minio, bucket, tmp_path):
    keep = await host(blobs=bucket, workspace=str(tmp_path / "workspace"))
    first = {"large": TWO, "empty": b"", **{f"many/{n}": b"%d" % n for n in range(40)}}
    await edit(keep, agent, "U1", first)
    await edit(keep, agent, "U2", dict.fromkeys(first) | {"large": ONE})
    assert await keep.files() == {"large": ONE}
    await keep.Rollback(message_id="U2")
    assert tree(tmp_path / "workspace/default/anonymous") == first
    assert await rows(keep, tables.blobs) == []
    await keep.DeleteThread()

    async def is_erased():
        return not await sizes_in(minio, bucket)

    await until(is_erased)


async def test_what_the_database_held_before_stays_readable(host, agent, bucket, tmp_path):
    workspace = str(tmp_path / "workspace")
    before = await host(workspace=workspace)
    await edit(before, agent, first := showing("U1", TWO), {"file": ONE})
    await before.stop()
    keep = await host(blobs=bucket, workspace=workspace)
    await keep.say(second := showing("U2", photo(3)))
    assert agent.shown == [first, second]
    assert await keep.read("file") == ONE


async def test_an_outage_refuses_new_attachments_and_delays_only_runs_that_need_one(
    host, agent, minio, bucket, monkeypatch, caplog
):
    async with proxy_to(("127.0.0.1", minio.port)) as proxy:
        for name, value in minio.variables(proxy.port).items():
            monkeypatch.setenv(name, value)
        keep = await host(blobs=bucket)
        await keep.say(first := showing("U1", ONE))
        proxy.go_down()
        with refused("STORAGE_UNAVAILABLE", 503, "object store"):
            await keep.say(showing("U2", TWO))
        [source] = sources_in(await keep.messages())
        assert (await fetch(keep, source["value"])).status == 503
        assert (await keep.say("text", threadId="other"))[-1]["type"] == "RUN_FINISHED"
        delayed = await keep.start("U3")
        await until(lambda: "cannot read the attachments" in caplog.text)
        proxy.come_back()
        assert (await delayed.rest())[-1]["type"] == "RUN_FINISHED"
        assert agent.shown == [first, ev.user("U3")]


async def test_a_bucket_that_cannot_be_used_is_refused_at_start(host, bucket, monkeypatch):
    with pytest.raises(SetupError, match=r"--blobs: cannot use s3://absent: .*NoSuchBucket"):
        await host(blobs="s3://absent")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not the secret")
    with pytest.raises(SetupError, match="SignatureDoesNotMatch") as caught:
        await host(blobs=bucket)
    assert "not the secret" not in str(caught.value)
