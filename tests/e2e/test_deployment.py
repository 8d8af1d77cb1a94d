"""The Dockerfile's steps and the compose file's settings, carried out without Docker."""

import json
import os
import re
import shutil
import sys

import pytest
import yaml

from tests.support.checkout import copy_checkout, has_chat
from tests.support.client import refused
from tests.support.process import Process
from tests.support.programs import ROOT, output, require
from tests.support.tokens import SERVICE_KEY, bearer


@pytest.mark.slow
async def test_the_image_builds_and_serves_as_compose_sets_it_up(mysql, mysql_url, tmp_path):
    require("npm")
    context = await copy_checkout(tmp_path / "context")
    await output(sys.executable, "-m", "venv", tmp_path / "python")
    environment = os.environ | {"PATH": f"{tmp_path}/python/bin:{os.environ['PATH']}"}
    folder, command = tmp_path, None
    for line in (ROOT / "Dockerfile").read_text().splitlines():
        step, _, rest = line.partition(" ")
        words = [word for word in rest.split() if not word.startswith("--")]
        if step == "WORKDIR":
            (folder := tmp_path / rest.lstrip("/")).mkdir(parents=True, exist_ok=True)
        elif step == "COPY":
            target = tmp_path / words[-1][1:] if words[-1][0] == "/" else folder / words[-1]
            origin = tmp_path if "--from=" in rest else context
            for source in (origin / word.lstrip("/") for word in words[:-1]):
                if source.is_dir():
                    shutil.copytree(source, target, dirs_exist_ok=True)
                else:
                    shutil.copy(source, target)
        elif step == "RUN":
            await output("sh", "-c", rest, cwd=folder, env=environment)
        elif step == "ENV":
            environment |= dict(word.replace("=/", f"={tmp_path}/").split("=") for word in words)
        elif step == "CMD":
            command = json.loads(rest)
    assert command.pop() == "serve"

    # Only the addresses differ: the ports go to loopback, and the database is the tests' own.
    given = {"MYSQL_PASSWORD": "password", "THREADKEEP_SERVICE_KEY": SERVICE_KEY}
    service = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["threadkeep"]
    for name, value in service["environment"].items():
        environment[name] = re.sub(r"\$\{(\w+):[?-]\}", lambda m: given.get(m[1], ""), value)
    assert environment["THREADKEEP_DATABASE"] == "mysql://threadkeep:password@mysql:3306/threadkeep"
    environment["THREADKEEP_DATABASE"] = mysql_url
    keep = await Process.launch(command=command, cwd=folder, env=environment)
    try:
        assert await has_chat(keep)
        with refused("UNAUTHENTICATED"):
            await keep.say("hi")
        keep.headers = bearer(SERVICE_KEY)
        await (await keep.start("hi")).until_said("demo agent")
        assert list((tmp_path / "data/instances").iterdir())
    finally:
        await keep.close()
