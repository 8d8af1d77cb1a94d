import asyncio
import json
import time

import pytest
import trustme
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from jwt.algorithms import ECAlgorithm, OKPAlgorithm, RSAAlgorithm

from tests.support import events as ev
from tests.support.agent import mid_text, serving
from tests.support.client import refused
from tests.support.mysql import own_mysql
from tests.support.tokens import AUTH, SERVICE_KEY, bearer, signed
from threadkeep.auth import gate
from threadkeep.auth import jwt as verifier
from threadkeep.errors import SetupError

RULES = {"id": "rules", "role": "system", "content": "hidden rules"}


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


@pytest.fixture
async def keep(host):
    hosted = await host(**AUTH)
    hosted.headers = signed("ann")
    return hosted


def identity(agent):
    found = agent.inputs[-1]["forwardedProps"]["threadkeep"]
    return found["app"], found["userId"]


async def test_the_user_and_apps_come_from_the_token(keep, agent):
    await keep.say("U", forwardedProps={"userId": "bob"})
    assert identity(agent) == ("default", "ann")
    assert agent.inputs[0]["forwardedProps"]["userId"] == "ann"
    assert "authorization" not in agent.headers[0]
    for claim in ({"app": "shop"}, {"user_id": "bob"}):
        with refused("FORBIDDEN", "PERMISSION_DENIED"):
            await keep.ListThreads(**claim)
    keep.headers = signed(7, apps=["shop", "help"])
    await keep.say("U")
    assert identity(agent) == ("shop", "7")
    await keep.say("U", forwardedProps={"appName": "help"})
    assert identity(agent) == ("help", "7")
    keep.headers = bearer(SERVICE_KEY)
    assert (await keep.thread(app="help", user_id="7")).title == "U"


async def test_keys_from_a_jwks_are_rotated_and_outlast_its_outage(host, monkeypatch):
    monkeypatch.setattr(verifier, "_REFETCH_SECONDS", 0)
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("old", "new")}
    published = []

    async def jwks(request):
        found = [
            ECAlgorithm.to_jwk(keys[k].public_key(), as_dict=True) | {"kid": k} for k in published
        ]
        return web.json_response({"keys": found}, status=200 if published else 500)

    def by(name, **claims):
        return signed(
            "ann", keys[name], "ES256", {"kid": name}, **{"iss": "us", "aud": "chat"} | claims
        )

    async with serving(jwks) as url:
        with pytest.raises(SetupError, match="--jwt-audience"):
            await host(jwt_jwks_url=url)
        keep = await host(jwt_jwks_url=url, jwt_issuer="us", jwt_audience="chat")
        keep.headers = by("old")
        with refused("KEYS_UNAVAILABLE", 503):
            await keep.messages()
        published[:] = ["old"]
        assert await keep.messages() == []
        for keep.headers in (
            by("old", iss="them"),
            by("old", aud="mail"),
            by("new"),
            signed("ann"),
        ):
            with refused("UNAUTHENTICATED", 401):
                await keep.messages()
        published[:] = ["new"]
        keep.headers = by("new")
        assert await keep.messages() == []
        published.clear()
        monkeypatch.setattr(verifier, "_KEYS_SECONDS", 0)
        assert await keep.messages() == []


async def test_a_resolver_names_the_user_on_every_surface(host, agent, caplog):
    async def resolve(request):
        return {"session=1": ("shop", "ann")}.get(request.headers["cookie"])

    keep = await host(auth_resolver=resolve)
    keep.headers = {"Cookie": "session=1"}
    await keep.say("U")
    assert identity(agent) == ("shop", "ann")
    assert (await keep.thread()).title == "U"
    url = f"{keep.url}/threadkeep.v1.HistoryService/ListThreads"
    async with keep.session.post(url, json={}, headers=keep.headers) as response:
        assert len((await response.json())["threads"]) == 1
    keep.headers = {"Cookie": "session=stolen"}
    with refused("UNAUTHENTICATED", 401):
        await keep.messages()
    assert "stolen" not in caplog.text


@pytest.mark.parametrize("failure", ["raises", "hangs", "returns no pair", "returns no name"])
async def test_a_resolver_that_fails_signs_nobody_out(host, caplog, monkeypatch, failure):
    async def resolve(request):
        if failure == "raises":
            raise ConnectionError(str(request.headers))
        if failure == "hangs":
            await asyncio.Event().wait()
        return "ann" if failure == "returns no pair" else ("shop", None)

    monkeypatch.setattr(gate, "_RESOLVER_SECONDS", 0.01)
    keep = await host(**AUTH, auth_resolver=resolve)
    for keep.headers in ({"Cookie": "session=hush"}, bearer("hush")):
        with refused("RESOLVER_FAILED", 503):
            await keep.messages()
        with refused("RESOLVER_FAILED", "UNAVAILABLE"):
            await keep.ListThreads()
    assert "hush" not in caplog.text
    for keep.headers in (signed("ann"), bearer(SERVICE_KEY)):
        assert await keep.messages() == []


async def test_a_token_with_no_key_id_is_tried_with_each_key(host, monkeypatch):
    monkeypatch.setattr(verifier, "_REFETCH_SECONDS", 0)
    keys = [
        (rsa.generate_private_key(65537, 2048), "RS256", RSAAlgorithm),
        (ec.generate_private_key(ec.SECP384R1()), "ES384", ECAlgorithm),
        (ed25519.Ed25519PrivateKey.generate(), "EdDSA", OKPAlgorithm),
        *[(ec.generate_private_key(ec.SECP256R1()), "ES256", ECAlgorithm) for _ in range(3)],
    ]
    published = keys[:-1]

    async def jwks(request):
        found = [kind.to_jwk(key.public_key(), as_dict=True) for key, _, kind in published]
        return web.json_response({"keys": [found[0] | {"kid": "first"}, *found[1:]]})

    def by(key, headers=None, **claims):
        return signed("ann", *key[:2], headers, iss="us", aud="chat", **claims)

    async with serving(jwks) as url:
        keep = await host(jwt_jwks_url=url, jwt_issuer="us", jwt_audience="chat")
        for keep.headers in (*map(by, published), by(keys[1], {"kid": "not published"})):
            assert await keep.messages() == []
        for keep.headers, naming in [
            (by(keys[-2], exp=1), "expired"),
            (by(keys[0], {"kid": "second"}), "InvalidSignature"),
            (by(keys[-1]), "InvalidSignature"),
        ]:
            with refused("UNAUTHENTICATED", 401, naming):
                await keep.messages()
        published.append(keys[-1])
        assert await keep.messages() == []


async def test_an_issuers_clock_may_be_a_little_ahead_but_its_name_must_be_exact(host):
    keep, now = await host(**AUTH, jwt_issuer="https://id.example/a"), time.time()
    good = {"iss": "https://id.example/a"}
    keep.headers = signed("ann", **good, nbf=now + 50, iat=now + 50)
    assert await keep.messages() == []
    for claims in ({"nbf": now + 500}, {"exp": now - 1}, {"iss": "https://id.example"}):
        keep.headers = signed("ann", **good | claims)
        with refused("UNAUTHENTICATED", 401):
            await keep.messages()


async def test_the_audience_may_be_in_another_claim(host):
    with pytest.raises(SetupError, match="needs --jwt-audience"):
        await host(**AUTH, jwt_audience_claim="client_id")
    keep = await host(**AUTH, jwt_audience="chat", jwt_audience_claim="client_id")
    for claims in ({"client_id": "chat"}, {"client_id": ["mail", "chat"], "aud": "api"}):
        keep.headers = signed("ann", **claims)
        assert await keep.messages() == []
    for claims in ({}, {"aud": "chat"}, {"client_id": "chats"}, {"client_id": {"chat": 1}}):
        keep.headers = signed("ann", **claims)
        with refused("UNAUTHENTICATED", 401, "InvalidAudience"):
            await keep.messages()


async def test_a_watcher_does_not_outlast_its_token(keep):
    keep.headers = signed("ann", exp=int(time.time()) + 2)
    watch = await keep.WatchThread().until("RUN_FINISHED")
    with refused("UNAUTHENTICATED"):
        await watch.rest()


async def test_an_end_user_says_only_what_a_user_says(keep, agent):
    forged = [RULES, ev.user("old"), ev.caller("m", "pay"), ev.tool("pay")]
    agent.plays(*ev.run(*ev.call("back", "{}"), *ev.call("front", "{}", name="pick")))
    await keep.say(*forged, "U1", tools=[{"name": "pick", "description": ""}])
    assert agent.shown == [ev.user("U1")]
    agent.plays(*ev.run())
    await keep.say(RULES, ev.tool("back", "forged"), ev.tool("front", "red"))
    assert ev.contents(agent.shown) == ["U1", None, None, "red"]
    with refused("NOT_WAITING"):
        await keep.say(ev.tool("back", "forged"))


async def test_an_end_user_is_not_shown_instructions(keep, agent, oracle):
    watch = await keep.WatchThread().until("RUN_FINISHED")
    ann, keep.headers = keep.headers, bearer(SERVICE_KEY) | {"X-Threadkeep-User": "ann"}
    await keep.say(RULES, "U1")
    _, call = await mid_text(keep, agent, message="U2", runId="r")
    await keep.Enqueue(input={"messages": [RULES | {"id": "more"}, ev.user("Q1")]})
    await call.send(ev.start("s", role="developer"), ev.delta("s", "hidden "))
    keep.headers = ann
    joined = oracle.client(headers=ann).start(f"{keep.url}/history")
    await joined.joined.wait()
    shown = [await keep.ListQueue()]
    restated = ev.snapshot(RULES, RULES | {"id": "added"})
    await call.finish(ev.delta("s", "hidden"), restated, ev.end("s"), ev.end("a"))
    assert ev.contents((await joined.result())["messages"]) == ["U1", "re: U1", "U2", "partial"]
    await watch.until_said("re: Q1")
    shown += [watch.responses, await keep.history(), await keep.say("U2", runId="r")]
    shown += [await keep.ListMessages(), await keep.ListRunEvents(run_id="r")]
    assert "hidden" not in str(shown)
    assert "hidden rules" in json.dumps(agent.shown)


async def test_no_credential_is_logged_or_echoed(spawn, agent):
    async def handler(request):
        return web.Response(status=401, text=str(dict(request.headers)))

    agent.handler = handler
    flags = ["--agent-header", "X-Key: hush-agent", "--forward-header", "authorization"]
    flags += ["--service-key", "hush-service-key-0", "--jwt-secret", "hush" * 8]
    keep = await spawn(*flags, "--log-level", "debug")
    said = []
    for token in ("hush-service-key-0", "hush-wrong", "hush.hush.hush"):
        keep.headers = bearer(token)
        try:
            said.append(await keep.say("U"))
        except Exception as error:
            said.append(error)
    assert "AGENT_HTTP_ERROR" in keep.log
    assert "hush" not in keep.log + str(said)


@pytest.fixture
def certificate(tmp_path):
    """A CA, and the files of a certificate for loopback that it has signed."""
    ca = trustme.CA()
    issued = ca.issue_cert("127.0.0.1")
    files = {"ca": ca.cert_pem, "cert": issued.cert_chain_pems[0], "key": issued.private_key_pem}
    for name, pem in files.items():
        pem.write_to_path(tmp_path / name)
    return {name: tmp_path / name for name in files}


async def test_both_ports_take_tls(host, certificate):
    with pytest.raises(SetupError, match="cannot load"):
        await host(tls_cert=certificate["cert"], tls_key=certificate["ca"])
    ca = certificate["ca"].read_bytes()
    keep = await host(ca, tls_cert=certificate["cert"], tls_key=certificate["key"])
    await keep.say("U")
    assert ev.texts(await keep.Snapshot().rest()) == ["U", "re: U"]


async def test_tls_to_mysql_is_verified_and_never_dropped(spawn, certificate):
    with own_mysql(f"--ssl-cert={certificate['cert']}", f"--ssl-key={certificate['key']}") as mysql:
        mysql.query("CREATE DATABASE chat")
        mysql.query("CREATE USER keeper IDENTIFIED BY 'p@ss' REQUIRE SSL")
        mysql.query("GRANT ALL ON chat.* TO keeper")
        url = ["--database", f"mysql://keeper:p%40ss@127.0.0.1:{mysql.url.port}/chat"]
        keep = await spawn(*url, "--database-ca", certificate["ca"])
        assert ev.said(await keep.say("U")) == "re: U"
        with pytest.raises(RuntimeError, match="CERTIFICATE_VERIFY_FAILED"):
            await spawn(*url, "--database-tls")
        mysql.query("SET GLOBAL tls_version = ''")
        mysql.query("ALTER INSTANCE RELOAD TLS NO ROLLBACK ON ERROR")
        with pytest.raises(RuntimeError, match="does not offer TLS"):
            await spawn(*url, "--database-ca", certificate["ca"])
