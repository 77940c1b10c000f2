"""The stand-in offers only names that the real libraries have.

The product runs on the stand-in, so this also checks the names that the product uses. Each lean
wheel needs an environment of its own; `make lean` makes them.
"""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.machines import ROOT, STANDIN
from trtbench.runtime.onnxruntime import OPTIONS
from trtbench.runtime.onnxruntime.providers import RTX_PACKAGE

LEAN = sorted(ROOT.glob("build/lean-*"))
# What the lean runtime is documented to lack. The product checks for each before it uses it.
NOT_IN_LEAN = re.compile(
    r"Builder|IBuilderConfig|INetworkDefinition|ITimingCache|OnnxParser|EngineInspector|Refitter|"
    r"MemoryPoolType|NetworkDefinitionCreationFlag|LayerInformationFormat"
)


def surface(module, *paths, release="10.16.1.11"):
    variables = {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "STANDIN": json.dumps({"tensorrt": release}),
    }
    command = [sys.executable, "-c", (STANDIN / "surface.py").read_text(), module]
    return set(json.loads(subprocess.check_output(command, env=os.environ | variables, cwd=ROOT)))


@pytest.mark.parametrize("module", ["cuda.bindings.driver", "cuda.bindings.nvml"])
def test_cuda(module):
    assert surface(module, STANDIN) - surface(module) == set()


def test_tensorrt_rtx():
    ours = surface("tensorrt", STANDIN, release="11.1.0.106")
    assert ours - surface("tensorrt_rtx") == set()


@pytest.mark.parametrize(
    "folder", LEAN or [pytest.param(None, marks=pytest.mark.skip("run `make lean`"))], ids=str
)
def test_tensorrt_lean(folder):
    ours = surface("tensorrt", STANDIN, release=folder.name.removeprefix("lean-"))
    missing = ours - surface("tensorrt_lean", folder)
    assert {name for name in missing if not NOT_IN_LEAN.match(name)} == set()


def test_the_provider_s_options_are_in_its_header():
    spec = importlib.util.find_spec(RTX_PACKAGE)
    if spec is None:
        pytest.skip("the TensorRT-RTX provider is not installed")
    header = (Path(spec.origin).parent / "tensorrt_rtx_provider_options.h").read_text()
    used = {"device_id", "enable_cuda_graph", "has_user_compute_stream", "user_compute_stream"}
    used |= {f"nv_profile_{bound}_shapes" for bound in ("min", "opt", "max")}
    used |= {"nv_multi_profile_enable", "nv_profile_index", "cuda_graph_annotation_id"}
    assert used | set(OPTIONS["tensorrt-rtx"].values()) <= set(re.findall(r'= "(\w+)";', header))
