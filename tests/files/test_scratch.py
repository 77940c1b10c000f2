import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.machines import CPU, ROOT
from trtbench.files.scratch import remove_abandoned, scratch_folder

HOLDER = """
from trtbench.files.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / "1.engine").write_text("plan")
    print(folder, flush=True)
    input()
"""


@pytest.fixture
def holder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER], cwd=ROOT, **pipes) as process:
        yield process, Path(process.stdout.readline().strip())
        process.kill()


@pytest.fixture
def abandoned(holder):
    process, folder = holder
    process.kill()
    process.wait()
    return folder


def test_a_killed_command_s_folder_goes_with_the_next_command(abandoned, host):
    host.variables["TMPDIR"] = str(abandoned.parent)
    host.run(host.onnx("affine"), *CPU)
    assert not abandoned.exists()


def test_a_folder_in_use_stays_be_it_this_process_s_or_another_s(holder):
    with scratch_folder() as ours:
        remove_abandoned()
        remove_abandoned()
        assert ours.exists()
    assert not ours.exists()
    assert (holder[1] / "1.engine").exists()


@pytest.mark.parametrize("module, name, value", [(os, "geteuid", 54321), (socket, "gethostname", "elsewhere")])
def test_another_user_s_or_host_s_folder_stays(abandoned, monkeypatch, module, name, value):
    monkeypatch.setattr(module, name, lambda: value)
    remove_abandoned()
    assert (abandoned / "1.engine").exists()


def test_what_only_has_such_a_name_stays(abandoned, tmp_path):
    kept = abandoned.rename(tmp_path / "kept")
    (tmp_path / "trtbench-link").symlink_to(kept)
    (tmp_path / "trtbench-results").mkdir()
    (tmp_path / "trtbench-file").touch()
    remove_abandoned()
    assert len(list(tmp_path.glob("trtbench-*"))) == 3
    assert (kept / "1.engine").exists()
