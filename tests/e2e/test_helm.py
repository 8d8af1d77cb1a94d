"""The Helm chart, as far as it can be checked without a cluster."""

import asyncio
import os
import sys

import pytest
import yaml

from tests.support.process import Process
from tests.support.programs import ROOT, output, require
from tests.support.tokens import SERVICE_KEY
from threadkeep import cli

CHART = ROOT / "deploy/helm/threadkeep"
VALUES = "--set", "image=threadkeep:1,secret=keys,agent.enabled=true,agent.image=agent:1"


async def render(*flags):
    text = await output(require("helm"), "template", "chat", CHART, *flags)
    return {(o["kind"], o["metadata"]["name"]): o["spec"] for o in yaml.safe_load_all(text) if o}


def container_of(spec):
    [container] = spec["template"]["spec"]["containers"]
    return container


async def test_it_lints_and_names_what_it_lacks():
    await output(require("helm"), "lint", "--strict", CHART, *VALUES)
    with pytest.raises(AssertionError, match="secret: name a Secret"):
        await render("--set", "image=threadkeep:1")


async def test_each_selector_finds_the_pods_of_one_deployment():
    objects = await render(*VALUES)
    pods = [
        spec["template"]["metadata"]["labels"] for spec in objects.values() if "template" in spec
    ]
    selectors = [spec["selector"] for spec in objects.values() if "selector" in spec]
    assert len(selectors) == 7
    for selector in selectors:
        assert pods.count(selector.get("matchLabels", selector)) == 1


async def test_the_sidecar_and_the_server_name_each_others_services():
    objects = await render(*VALUES)
    _, _, *flags = container_of(objects["Deployment", "chat-agent"])["args"]
    flags = [flag.replace("$(POD_IP)", "127.0.0.1") for flag in flags]
    sidecar = cli.sidecar.make_context("sidecar", flags).params
    [(host, port)] = sidecar["server"]
    assert port in [each["port"] for each in objects["Service", host]["ports"]]
    [served] = objects["Service", "chat-agent"]["ports"]
    agent = {"name": "THREADKEEP_AGENT", "value": f"http://chat-agent:{served['port']}/"}
    assert agent in container_of(objects["Deployment", "chat"])["env"]
    assert served["port"] == sidecar["listen"].port


async def test_the_migration_and_then_the_server_run_and_pass_the_probes(mysql_url, tmp_path):
    objects = await render(*VALUES)
    secret = {"THREADKEEP_DATABASE": mysql_url, "THREADKEEP_SERVICE_KEY": SERVICE_KEY}
    job, server = map(
        container_of, (objects["Job", "chat-migration"], objects["Deployment", "chat"])
    )

    def options(container):
        variables = {each["name"]: each["value"] for each in container["env"]}
        return {"env": os.environ | secret | variables, "cwd": tmp_path}

    with pytest.raises(RuntimeError, match="threadkeep migrate"):
        await Process.launch(*server["args"][2:], **options(server))
    await output(sys.executable, "-m", *job["args"], **options(job))
    keep = await Process.launch(*server["args"][2:], **options(server))
    try:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            async with keep.session.get(keep.url + server[probe]["httpGet"]["path"]) as response:
                assert response.status == 200
        assert await asyncio.wait_for(keep.terminate(), 20) == 0
    finally:
        await keep.close()
