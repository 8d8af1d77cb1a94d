"""The handlers of FileService. Each returns or yields the fields of its response."""

from collections.abc import AsyncGenerator

from threadkeep.api.handlers.call import Call
from threadkeep.api.handlers.mapping import Fields, to_fields
from threadkeep.limits import MIB
from threadkeep.v1 import messages_pb2


async def list_files(call: Call) -> Fields:
    request = call.request
    files, token = await call.service.list_files(
        call.key,
        call.page_size(),
        request.page_token,
        run_id=request.run_id,
        overwritten=request.overwritten,
    )
    listed = [
        {"path": f.path, "hash": f.hash, "size": f.size, "untracked": f.is_untracked} for f in files
    ]
    return {"files": listed, "next_page_token": token}


async def upload(call: Call) -> Fields:
    request = call.request
    await call.service.check_quota(call.caller, call.key)
    source = await call.service.upload(call.key, request.data, request.mime_type, call.base_url)
    return {"source": to_fields(source, messages_pb2.PartSource.DESCRIPTOR)}


async def read_file(call: Call) -> AsyncGenerator[Fields]:
    request = call.request
    data = await call.service.read_file(
        call.key, path=request.path, name=request.hash, run_id=request.run_id
    )
    for start in range(0, len(data) or 1, MIB):
        yield {"data": data[start : start + MIB]}
