"""How the server reaches agents and keys: headers, proxies, and what it logs of a refusal."""

import asyncio
import json
import logging
import os
import ssl
from contextlib import asynccontextmanager, closing, suppress

import pytest
import trustme
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm
from yarl import URL

from tests.support import events as ev
from tests.support.programs import free_port
from tests.support.tokens import signed
from threadkeep.errors import SetupError
from threadkeep.proxies import proxy_for
from threadkeep.settings import header


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@asynccontextmanager
async def proxy_to(port, refusal=b""):
    """A proxy that takes every request to one port of loopback. Gives its address and the heads."""
    heads = []

    async def copy(reader, writer):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data)

    async def relay(reader, writer):
        heads.append(head := await reader.readuntil(b"\r\n\r\n"))
        if refusal:
            writer.write(refusal)
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        if head.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            far_writer.write(head)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


async def test_a_header_for_one_app_reaches_no_other(host, agent):
    given = ["shop=Authorization: Bearer s==", "Authorization: all", "help = X-Key:h", "X-A: b=c:d"]
    keep = await host(agent=[f"shop={agent.url}", agent.url], agent_header=[*map(header, given)])
    for app in ("shop", "help", "other"):
        await keep.say("U", forwardedProps={"appName": app})
    assert [(h["authorization"], h.get("x-key"), h["x-a"]) for h in agent.headers] == [
        ("Bearer s==", None, "b=c:d"),
        ("all", "h", "b=c:d"),
        ("all", None, "b=c:d"),
    ]
    with pytest.raises(SetupError, match="an app that no --agent serves"):
        await host(agent=[f"shop={agent.url}"], agent_header=[header("shpo=X-Key: s")])
    with pytest.raises(ValueError, match="app=Name: value"):
        header("shop=X-Key=secret")


@pytest.mark.parametrize(
    ("url", "exempt", "is_proxied"),
    [
        ("http://agent.test/", "", True),
        ("https://agent.test/", "", False),
        ("http://localhost:8001/", "", False),
        ("http://[::1]:8001/", "", False),
        ("http://agent.test/", "*", False),
        ("http://agent.test/", "other.test, Agent.Test", False),
        ("http://a.agent.test/", ".agent.test", False),
        ("http://a.agent.test/", "*.agent.test", False),
        ("http://myagent.test/", "agent.test,", True),
        ("http://agent.test:81/", "agent.test:81", False),
        ("http://agent.test:82/", "agent.test:81", True),
        ("http://192.0.2.7/", "192.0.2.0/24", False),
        ("http://192.0.2.7/", "198.51.100.0/24,2001:db8::/32", True),
        ("http://[2001:db8::7]/", "2001:db8::7", False),
    ],
)
def test_which_addresses_take_the_proxy(monkeypatch, url, exempt, is_proxied):
    monkeypatch.setenv("http_proxy", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert proxy_for(URL(url)) == (URL("http://proxy.test:3128") if is_proxied else None)


async def test_an_agent_behind_a_proxy_gets_nothing_from_netrc(host, agent, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login ann password private\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    async with proxy_to(URL(agent.url).port) as (address, heads):
        monkeypatch.setenv("HTTP_PROXY", f"http://us:pw@{address}")
        keep = await host(agent=["http://agent.test/run"])
        assert ev.said(await keep.say("U")) == "re: U"
        await keep.stop()
    assert heads[0].startswith(b"POST http://agent.test/run ")
    assert agent.headers[0]["proxy-authorization"] == "Basic dXM6cHc="
    assert "authorization" not in agent.headers[0]


async def test_a_proxy_that_fails_is_named(host, monkeypatch):
    async with proxy_to(0, b"HTTP/1.1 403 Forbidden\r\n\r\n") as (address, _):
        for proxy, cause in ((address, "HTTP 403"), (f"127.0.0.1:{free_port()}", "refused")):
            monkeypatch.setenv("HTTPS_PROXY", proxy)
            keep = await host(agent=["https://agent.test/"], agent_retry=0)
            ending = (await keep.say(cause))[-1]
            assert ending["code"] == "AGENT_UNREACHABLE"
            assert "through its proxy" in ending["message"]
            assert cause in ending["message"]
            await keep.stop()
    monkeypatch.setenv("HTTPS_PROXY", "socks5://127.0.0.1:1")
    with pytest.raises(SetupError, match="HTTPS_PROXY: expected http"):
        await host(agent=["https://agent.test/"])


async def test_keys_and_tokens_come_through_a_tunnel(spawn, agent, tmp_path):
    ca, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.issue_cert("keys.test", "agent.test").configure_cert(tls)
    ca.cert_pem.write_to_path(tmp_path / "ca")
    key = ec.generate_private_key(ec.SECP256R1())

    async def jwks(request):
        return web.json_response({"keys": [ECAlgorithm.to_jwk(key.public_key(), as_dict=True)]})

    app = web.Application()
    app.add_routes([web.get("/", jwks), web.post("/", agent.handle)])
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    async with proxy_to(runner.addresses[0][1]) as (address, heads):
        flags = ["--agent", "https://agent.test/", "--jwt-jwks-url", "https://keys.test/"]
        env = os.environ | {"HTTPS_PROXY": address, "SSL_CERT_FILE": str(tmp_path / "ca")}
        keep = await spawn(*flags, "--jwt-issuer", "us", "--jwt-audience", "chat", env=env)
        keep.headers = signed("ann", key, "ES256", iss="us", aud="chat")
        agent.by_hand()
        stream = await keep.start("U")
        call = await agent.next_call()
        await call.send(ev.STARTED, ev.start("a"), ev.delta("a", "at once"))
        await stream.until_said("at once")
        await call.finish(ev.end("a"))
        assert (await stream.rest())[-1]["type"] == "RUN_FINISHED"
        await keep.kill()
        await runner.cleanup()
    assert [head.split()[1] for head in heads] == [b"keys.test:443", b"agent.test:443"]


@pytest.mark.parametrize("status", [200, 422])
@pytest.mark.parametrize("level", [logging.INFO, logging.DEBUG])
async def test_why_an_agent_refused_is_in_the_debug_log_alone(host, agent, caplog, status, level):
    async def handler(request):
        echoed = [dict(request.headers), dict(request.query), "no such key: hush", "hush-cookie-2"]
        return web.json_response({"detail": "tools is required", "got": echoed}, status=status)

    caplog.set_level(level, "threadkeep")
    agent.handler = handler
    keep = await host(
        agent=[f"{agent.url}?code=hush-query"],
        agent_header=[header("Authorization: Bearer hush")],
        forward_header=["cookie"],
    )
    keep.headers = {"Cookie": "a=hush-cookie-2; b=hush-cookie-3"}
    assert "tools is required" not in json.dumps(await keep.say("U"))
    assert ("tools is required" in caplog.text) == (level == logging.DEBUG)
    assert "hush" not in caplog.text
    assert "cookie-" not in caplog.text
