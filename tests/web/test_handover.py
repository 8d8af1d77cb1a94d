from tests.support import events as ev
from tests.support.programs import free_port
from tests.support.sidecar import sidecar_for


async def test_an_answer_goes_on_after_the_server_is_killed(spawn, agent, visit):
    http, grpc = (f"127.0.0.1:{free_port()}" for _ in range(2))
    async with sidecar_for(agent.url, [grpc]) as sidecar:
        flags = "--agent", sidecar.url, "--http", http, "--grpc", grpc, "--flush-interval", "1h"
        keep = await spawn(*flags)
        chat = await visit(f"{keep.url}/#thread=t")
        agent.by_hand()
        await chat.send("U1")
        call = await agent.next_call()
        await call.send(ev.STARTED, ev.start("a"), ev.delta("a", "one "))
        await chat.shows("U1", "one")
        await keep.kill()
        await call.send(ev.delta("a", "two "))
        await spawn(*flags)
        await chat.shows("U1", "one two")
        await call.finish(ev.delta("a", "three"), ev.end("a"))
        await chat.has_whole_answer()
        assert (await chat.message("one two three").count(), len(agent.inputs)) == (1, 1)
