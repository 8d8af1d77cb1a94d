"""The signed URLs of attachments, as a browser meets them."""

import re
from urllib.parse import urlsplit

import pytest

from tests.support.attachments import MIB, bytes_at, fetch, photo, upload
from tests.support.tokens import AUTH, signed
from threadkeep import clock

DATA = photo(1, 2 * MIB + 5)


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


async def test_a_url_is_its_own_credential_on_any_instance_for_a_day(host, monkeypatch):
    keep, other = await host(**AUTH), await host(**AUTH)
    keep.headers = signed("ann")
    url = (await upload(keep, DATA))["value"]
    theirs = (await upload(keep, b"other", threadId="other"))["value"]
    assert await bytes_at(other, url.replace(keep.url, other.url)) == DATA
    for forged in (
        url.partition("?")[0],
        url.partition("&signature")[0],
        url + "é",
        url.replace("expires=", "expires=9"),
        url.replace("life=1", "life=x"),
        url.replace("image%2Fpng", "video%2Fmp4"),
        f"{theirs.partition('?')[0]}?{urlsplit(url).query}",
    ):
        assert (await fetch(keep, forged)).status == 403

    now = clock.now()
    monkeypatch.setattr(clock, "now", lambda: now + 23 * 3600_000)
    assert (await fetch(keep, url)).status == 200
    monkeypatch.setattr(clock, "now", lambda: now + 25 * 3600_000)
    assert b"expired" in (await fetch(keep, url)).data
    assert await bytes_at(keep, await upload(keep, DATA)) == DATA


async def test_it_serves_ranges(keep):
    url, size = (await upload(keep, DATA, "video/mp4"))["value"], len(DATA)
    for asked, first, last in (
        ("0-0", 0, 0),
        ("0-", 0, size - 1),
        (f"{MIB - 1}-{2 * MIB}", MIB - 1, 2 * MIB),
        (f"{MIB}-{9 * MIB}", MIB, size - 1),
        ("-7", size - 7, size - 1),
        (f"-{9 * MIB}", 0, size - 1),
    ):
        response = await fetch(keep, url, Range=f"bytes={asked}")
        assert (response.status, response.data) == (206, DATA[first : last + 1])
        assert response.headers["Content-Range"] == f"bytes {first}-{last}/{size}"
    for asked in (f"{size}-", "-0"):
        response = await fetch(keep, url, Range=f"bytes={asked}")
        assert (response.status, response.headers["Content-Range"]) == (416, f"bytes */{size}")
    for asked in ("bytes=0-1,5-6", "bytes=5-1", "bytes=-", "pages=1-2"):
        assert (await fetch(keep, url, Range=asked)).data == DATA
    assert (await fetch(keep, url, Range="bytes=0-0", If_Range='"other"')).data == DATA
    head = await fetch(keep, url, "HEAD")
    assert (head.data, head.content_length, head.headers["Accept-Ranges"]) == (b"", size, "bytes")
    assert (await fetch(keep, url, If_None_Match=head.headers["ETag"])).status == 304


async def test_all_but_raster_images_audio_and_video_are_downloads(keep):
    shown = ["image/png", "IMAGE/JPEG", "audio/webm; codecs=opus", "video/mp4"]
    others = ["text/html", "image/svg+xml", "application/pdf", "text/javascript", "audio/x+xml"]
    for media_type in [*shown, *others, "image/png, text/html", "text/html; a=image/png"]:
        headers = (await fetch(keep, (await upload(keep, b"<p>", media_type))["value"])).headers
        expected = (media_type.lower().partition(";")[0], None)
        assert (headers["Content-Type"], headers.get("Content-Disposition")) == (
            expected if media_type in shown else ("application/octet-stream", "attachment")
        )
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert headers["Content-Security-Policy"].startswith("sandbox;")
        assert headers["Cross-Origin-Resource-Policy"] == "cross-origin"


async def test_its_base_is_the_public_url_or_else_the_requests_own(host):
    async def bases(keep):
        request = {"threadId": "t", "data": "AA==", "mimeType": "a/b"}
        path = "/threadkeep.v1.FileService/Upload"
        response = await keep.session.post(keep.url + path, json=request)
        urls = [
            (await upload(keep, b"x"))["value"],
            (await response.json())["source"]["value"],
            (await keep.Upload(data=b"x", mime_type="a/b")).source.value,
        ]
        return [re.sub("/attachments/.*", "", url) for url in urls]

    keep = await host(base_path="/chat")
    keep.url += "/chat"
    assert await bases(keep) == [keep.url] * 3
    assert await bytes_at(keep, await upload(keep, DATA)) == DATA
    keep.headers = {"Host": "localhost:99", "X-Forwarded-Proto": "https"}
    assert (await upload(keep, b"x"))["value"].startswith("https://localhost:99/chat/attachments/")
    public = "https://example.com/keep"
    assert await bases(await host(public_url=public)) == [public] * 3
