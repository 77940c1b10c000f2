import fcntl
import functools
import importlib.util
import os
import signal
import subprocess
import sys

import pytest
from hypothesis import settings

from tests.machines import ROOT, Machine

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the tests that import it themselves
signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's background job ignores it
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under nohup, which commands would inherit
    signal.signal(signal.SIGHUP, lambda *_: None)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@functools.cache
def why_no_gpu():
    code = "from trtbench.worker.cuda.gpu import count_gpus; count_gpus()"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True)
    if done.returncode:
        return "no GPU here"
    return None if importlib.util.find_spec("tensorrt_rtx") else "TensorRT-RTX is not installed"


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A folder for models and engines, which all of xdist's processes share."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "shared"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture(autouse=True)
def _gpu_turn(request, shared):
    """GPU tests may share the card, except those marked `alone`."""
    if not request.node.get_closest_marker("gpu"):
        yield
        return
    if reason := why_no_gpu():
        pytest.skip(reason)
    with (shared / "gpu.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH)
        yield


def pytest_collection_modifyitems(items):
    """Those that need the card to themselves go last, so that they hold up nothing else."""
    items.sort(key=lambda item: bool(item.get_closest_marker("alone")))
    for item in items:
        if item.get_closest_marker("gpu"):  # its wait for the card is no hang
            item.add_marker(pytest.mark.timeout(func_only=True))


@pytest.fixture(params=["standin", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request, tmp_path, shared):
    """The same test on both, so that the stand-in cannot drift from the real thing."""
    return Machine(request.param, tmp_path, shared)


@pytest.fixture
def standin(tmp_path, shared):
    return Machine("standin", tmp_path, shared)


@pytest.fixture
def gpu(tmp_path, shared):
    return Machine("gpu", tmp_path, shared)


@pytest.fixture
def host(tmp_path, shared):
    """The real libraries, with any GPU hidden."""
    machine = Machine("host", tmp_path, shared)
    machine.variables["CUDA_VISIBLE_DEVICES"] = ""
    return machine
