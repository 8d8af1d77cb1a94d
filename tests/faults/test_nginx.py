"""Behind nginx as it is usually set up: buffering, gzip and a read timeout."""

import asyncio

from tests.support import events as ev
from tests.support.agent import mid_text
from tests.support.programs import free_port, is_listening, require
from tests.support.waiting import until

CONFIG = """
daemon off; master_process off; pid {folder}/pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  gzip on; gzip_types *; gzip_min_length 1; gzip_proxied any;
  server {{
    listen 127.0.0.1:{port};
    location / {{ proxy_pass {upstream}; proxy_http_version 1.1; proxy_read_timeout 1s; }}
  }}
}}
"""


async def test_deltas_arrive_as_sent_and_heartbeats_keep_a_silent_stream(spawn, agent, tmp_path):
    keep, port, config = await spawn("--heartbeat", "250ms"), free_port(), tmp_path / "nginx.conf"
    config.write_text(CONFIG.format(folder=tmp_path, port=port, upstream=keep.url))
    nginx = await asyncio.create_subprocess_exec(require("nginx"), "-e", "stderr", "-c", config)
    try:
        await until(lambda: is_listening(port))
        keep.url = f"http://127.0.0.1:{port}"
        stream, call = await mid_text(keep, agent)
        assert stream.response.headers["Content-Encoding"] == "gzip"
        await stream.until(lambda _: len(stream.comments) >= 8)
        await call.finish(ev.delta("a", " after silence"), ev.end("a"))
        assert ev.said(await stream.rest()) == "partial after silence"
    finally:
        nginx.kill()
        await nginx.wait()
