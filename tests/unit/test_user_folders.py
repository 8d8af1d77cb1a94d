import os
import shutil
from pathlib import Path

import pytest

from threadkeep.workspaces.local import LocalWorkspace

NAMES = [("shop", "Ann"), ("shop", "ann"), ("shop", "ANN"), ("Shop", "ann"), ("shop", "7")]


@pytest.fixture
def ignoring_case(monkeypatch):
    """Look names up as macOS does by default: in any case, though they are listed as made."""

    def ignoring(call):
        def folded(name, *args, dir_fd=None, **options):
            if dir_fd is not None:
                listed = os.listdir(dir_fd)  # noqa: PTH208
                name = next((each for each in listed if each.lower() == name.lower()), name)
            return call(name, *args, dir_fd=dir_fd, **options)

        return folded

    for name in ("open", "mkdir", "stat"):
        monkeypatch.setattr(os, name, ignoring(getattr(os, name)))


async def test_names_that_differ_only_in_case_get_folders_of_their_own(tmp_path, ignoring_case):
    (tmp_path / "shop/Ann").mkdir(parents=True)
    (tmp_path / "shop/Ann/note").write_text("from before")
    workspace = LocalWorkspace(tmp_path)
    for names in NAMES[::-1]:
        await (await workspace.open(*names)).write("mine", str(names).encode(), False)
    for names in NAMES:
        folder = await workspace.open(*names)
        assert await folder.read("mine") == str(names).encode()
        assert await folder.read("note") == (b"from before" if names == NAMES[0] else None)
    shutil.rmtree(tmp_path / "shop/Ann")
    assert await (await workspace.open(*NAMES[1])).read("mine") == str(NAMES[1]).encode()


async def test_where_case_counts_each_folder_has_its_users_name(tmp_path):
    (tmp_path / "probe").touch()
    if (tmp_path / "PROBE").exists():
        pytest.skip("this file system ignores case")
    for names in NAMES * 2:
        folder = await LocalWorkspace(tmp_path).open(*names)
        assert Path(folder.path) == tmp_path.resolve().joinpath(*names)
