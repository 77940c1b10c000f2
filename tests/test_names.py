"""The stand-in and the product use only the names and signatures that NVIDIA's libraries have.

The product runs on the stand-in of each release, and that is held against the release's own
bindings. Each of those needs a folder of its own; `make bindings` makes them.
"""

import ast
import builtins
import functools
import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.machines import ROOT, STANDIN
from trtbench.spec.backends import PROVIDER_OPTIONS
from trtbench.worker.backends.onnxruntime.providers import RTX_PACKAGE

MISSING = [pytest.param(None, marks=pytest.mark.skip("run `make bindings`"))]
LEAN, FULL = (sorted(ROOT.glob(f"build/{kind}-*")) for kind in ("lean", "bindings"))
# What the lean runtime is documented to lack. The product checks for each before it uses it.
NOT_IN_LEAN = re.compile(
    r"Builder|IBuilderConfig|INetworkDefinition|ITimingCache|OnnxParser|EngineInspector|Refitter|"
    r"MemoryPoolType|NetworkDefinitionCreationFlag|LayerInformationFormat|ITensor|ILayer|"
    r"IOptimizationProfile|LayerType|TensorFormat|TacticSource|TilingOptimizationLevel|DeviceType|"
    r"HardwareCompatibilityLevel"
)
NOT_TENSORRT_S = (
    "st_mtime st_size ctypes empty fileno popleft enter_context hexdigest "
    "getCreators getPluginCreators astype flat reshape"
)
# The stand-in keeps what it is given where the real one can only be told, or is only read.
ONLY_READ = re.compile(r"(num_DLA_cores|refittable|num_errors|active_optimization_profile|is_shape_tensor|type)=$")


@functools.cache
def surface(module, *paths, release="10.16.1.11"):
    variables = {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, paths)),
        "STANDIN": json.dumps({"tensorrt": release}),
    }
    command = [sys.executable, "-c", (STANDIN / "surface.py").read_text(), module]
    return json.loads(subprocess.check_output(command, env=os.environ | variables, cwd=ROOT))


def takes(forms, count):
    return any(least <= count <= most for least, most in forms)


def faults(ours, theirs):
    """Our names that they lack, and our functions that take other numbers of arguments."""
    lacked = {name for name in ours.keys() - theirs.keys() if not ONLY_READ.search(name)}
    return {name for name in lacked if "__init__" not in name} | {
        f"{name} takes {theirs[name]}"
        for name, forms in ours.items()
        if forms and theirs.get(name) and not all(takes(theirs[name], n) for n in forms[0])
    }


@pytest.mark.parametrize("module", ["cuda.bindings.driver", "cuda.bindings.nvml"])
def test_cuda(module):
    assert surface(module, STANDIN).keys() - surface(module).keys() == set()


def test_tensorrt_rtx():
    ours = surface("tensorrt", STANDIN, release="11.1.0.106")
    assert faults(ours, surface("tensorrt_rtx")) == set()


@pytest.mark.parametrize("folder", LEAN or MISSING, ids=str)
def test_tensorrt_lean(folder):
    ours = surface("tensorrt", STANDIN, release=folder.name.removeprefix("lean-"))
    found = faults(ours, surface("tensorrt_lean", folder))
    assert {name for name in found if not NOT_IN_LEAN.match(name)} == set()


@pytest.mark.parametrize("folder", FULL or MISSING, ids=str)
def test_classic_tensorrt(folder):
    ours = surface("tensorrt", STANDIN, release=folder.name.removeprefix("bindings-"))
    assert faults(ours, surface("tensorrt_bindings", folder)) == set()


def python_s_and_our_own_names():
    names = {name for module in (builtins, os, os.path, re, Path) for name in dir(module)}
    names |= {name for kind in (str, list, dict, set, int, Exception) for name in dir(kind)}
    for path in ROOT.glob("trtbench/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                names.add(node.name)
            elif isinstance(getattr(node, "ctx", None), ast.Store):
                is_ours = ast.unparse(node).count(".") == ast.unparse(node).startswith("self.")
                names |= {ast.unparse(node).removeprefix("self.")} if is_ours else set()
    return names | set(NOT_TENSORRT_S.split())


def uses(path):
    """Each name that a file takes from an object that it did not import, and how it is called."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    imported = {each.name.partition(".")[0] for each in ast.walk(tree) if isinstance(each, ast.alias)}
    calls = {node.func: node.args for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and re.match(r"\w*", ast.unparse(node))[0] not in imported:
            counted = node in calls and not any(isinstance(x, ast.Starred) for x in calls[node])
            assigned = "=" * isinstance(node.ctx, ast.Store)
            yield node.attr, assigned, len(calls[node]) if counted else None
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[A-Z]+(_[A-Z]+)+", str(node.value)):
            yield node.value, "", None
        if re.search("(has|get)attr$|require$", ast.unparse(node)) and node in calls:
            yield from ((x.value, "", None) for x in calls[node][1:2] if isinstance(x, ast.Constant))


@pytest.mark.skipif(not FULL, reason="run `make bindings`")
def test_what_the_product_uses_and_the_stand_in_may_never_reach():
    real = {}
    for names in (surface("tensorrt_rtx"), *(surface("tensorrt_bindings", each) for each in FULL)):
        for name, forms in names.items():
            real.setdefault(name.rpartition(".")[2], []).extend(forms or [])
    ours = python_s_and_our_own_names()
    found = {
        f"{path.name}: {name}{assigned}"
        for path in ROOT.glob("trtbench/worker/backends/tensorrt/*.py")
        for name, assigned, count in uses(path)
        if name not in ours and not name.startswith("_")
        if name + assigned not in real or (count is not None and real[name] and not takes(real[name], count))
    }
    assert found == set()


def test_the_provider_s_options_are_in_its_header():
    spec = importlib.util.find_spec(RTX_PACKAGE)
    if spec is None:
        pytest.skip("the TensorRT-RTX provider is not installed")
    header = (Path(spec.origin).parent / "tensorrt_rtx_provider_options.h").read_text()
    used = {"device_id", "enable_cuda_graph", "has_user_compute_stream", "user_compute_stream"}
    used |= {f"nv_profile_{bound}_shapes" for bound in ("min", "opt", "max")}
    used |= {"nv_multi_profile_enable", "nv_profile_index", "cuda_graph_annotation_id"}
    assert used | set(PROVIDER_OPTIONS["tensorrt-rtx"].values()) <= set(re.findall(r'= "(\w+)";', header))
