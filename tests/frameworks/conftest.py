from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from tests.frameworks.chat import Chat
from tests.frameworks.frameworks import FRAMEWORKS
from tests.frameworks.model import Model
from tests.frameworks.programs import running
from tests.frameworks.tap import tapping
from tests.support.agent import serving


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/threadkeep.db"


@pytest.fixture(scope="session")
async def served_model():
    model = Model()
    async with serving(model.handle) as model.url:
        yield model


@pytest.fixture
def model(served_model):
    served_model.reset()
    return served_model


@pytest.fixture(scope="session")
async def start_program(served_model, tmp_path_factory):
    """Starts each program once, when a test first needs it."""
    started = {}
    async with AsyncExitStack() as stack:

        async def start(name):
            if name not in started:
                starting = running(name, served_model.url, tmp_path_factory.mktemp(name))
                started[name] = await stack.enter_async_context(starting)
            return started[name]

        yield start


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return FRAMEWORKS[request.param]


@pytest.fixture
async def program(start_program, framework):
    program = await start_program(framework.program)
    program.forget_output()
    yield program
    print(program.output)


@pytest.fixture
async def agent(program, framework):
    async with tapping(program.url + framework.path) as url:
        yield SimpleNamespace(url=url)


@pytest.fixture
def chat(request, framework, model, oracle, agent):
    """A chat through Threadkeep. One that the framework cannot hold must fail without it too."""
    if reason := framework.cannot.get(request.node.originalname.removeprefix("test_")):
        reason = f"not applicable, as with no Threadkeep {reason}"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
        return Chat(framework, model, oracle, agent.url)
    keep = request.getfixturevalue("keep")
    return Chat(framework, model, oracle, keep.url, keep)
