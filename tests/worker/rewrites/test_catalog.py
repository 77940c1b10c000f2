"""A rewrite is one file and one list entry, and a build that asks for none needs no ONNX."""

import json
import shutil

import numpy as np
import pytest

from tests import small_models
from tests.machines import FP16, QUICK, ROOT, one_line

from .graphs import saved

TOY = '''
"""Subtracting what was added."""
import onnx_ir as ir


def rewrite(model, options):
    additions = [node for node in model.graph if node.op_type == "Add"]
    for node in additions:
        node.inputs[1].const_value = ir.tensor(-node.inputs[1].const_value.numpy())
    return [node.name for node in additions]
'''
TOY_ENTRY = '    NamedRewrite("my-toy", lambda settings: settings.opt_level == 1),\n'
ASK_FOR_TOY = ("--opt-level", "1")


def add_toy(machine, position):
    """Make the machine use a copy of the package that has the toy at this place in its list."""
    copy = shutil.copytree(ROOT / "trtbench", machine.folder / "copy" / "trtbench")
    catalog = copy / "worker" / "rewrites" / "catalog"
    (catalog / "my_toy.py").write_text(TOY)
    lines = (catalog / "__init__.py").read_text().splitlines(keepends=True)
    start = lines.index("REWRITES = (\n")
    lines.insert(start + 1 if position == "first" else lines.index(")\n", start), TOY_ENTRY)
    (catalog / "__init__.py").write_text("".join(lines))
    machine.put_first_on_path(copy.parent)


def run_affine(machine, *flags):
    """The rewrites of a run of y = 2x + 1, and the values that it gives where x is 3."""
    flags += ("--input", "x=3", "--save-outputs", "out.npz", "--format", "json")
    stdout, _ = machine.cold_cli("run", machine.onnx("affine"), *QUICK, *flags)
    (run,) = json.loads(stdout)["runs"]
    rewrites = [(entry["name"], entry["nodes"]) for entry in run["engine"].get("rewrites", [])]
    with np.load(machine.folder / "out.npz") as outputs:
        return rewrites, np.unique(outputs["y"]).tolist()


@pytest.mark.parametrize("position", ["first", "last"])
def test_a_new_rewrite_is_applied_and_recorded_where_it_is_asked_for(standin, position):
    add_toy(standin, position)
    assert run_affine(standin) == ([], [7])
    assert run_affine(standin, *ASK_FOR_TOY) == ([("my-toy", 1)], [5])


def test_one_before_fp16_changes_the_model_that_the_engine_is_held_to(standin):
    standin.world["tensorrt"] = "11.1.0.106"
    add_toy(standin, "first")
    assert run_affine(standin, *ASK_FOR_TOY, *FP16) == ([("my-toy", 1), ("fp16", 2)], [5])


def test_one_after_fp16_is_checked_with_the_conversion(standin):
    standin.world["tensorrt"] = "11.1.0.106"
    add_toy(standin, "last")
    flags = (*ASK_FOR_TOY, *FP16)
    assert run_affine(standin, *flags, "--no-check") == ([("fp16", 2), ("my-toy", 1)], [5])
    _, stderr = standin.cold_cli("run", standin.onnx("affine"), *flags, code=1)
    assert "gets the output 'y' wrong" in stderr


def hide(machine, *libraries):
    """Make these fail to import. It gives the file that an import of one leaves behind."""
    trace = machine.folder / "imported"
    for name in libraries:
        source = f"open({str(trace)!r}, 'w').close()\nraise ImportError('{name} is hidden')"
        machine.write(f"hidden/{name}.py", source)
    machine.put_first_on_path(machine.folder / "hidden")
    return trace


def test_a_build_needs_onnx_s_libraries_only_for_a_rewrite(host):
    trace = hide(host, "onnx", "onnx_ir", "onnxruntime")
    host.cold_cli("build", saved(small_models.mlp(batch=1), host.folder), "--input-formats", "chw")
    assert (host.folder / "m.engine").exists() and not trace.exists()
    build = ("build", host.onnx("mlp"), "-o", "m.engine")
    host.cold_cli(*build)  # its batch axis is in doubt, which onnx would settle if it were there
    _, stderr = host.cold_cli(*build, "--sparsity", "force", code=3)
    assert "has to change the ONNX model first, and cannot: onnx_ir is hidden." in stderr


def test_only_fp16_needs_onnx_runtime(host):
    build = ("build", host.onnx("mlp"), "-o", "m.engine")
    trace = hide(host, "onnxruntime")
    host.cold_cli(*build, "--sparsity", "force", "--input-formats", "fp16")
    assert not trace.exists()
    assert "cannot: onnxruntime is hidden." in host.cold_cli(*build, *FP16, code=3)[1]


def test_a_weakly_typed_fp16_build_goes_on_unchecked_without_them(standin):
    build = ("build", standin.onnx("mlp"), "-o", "m.engine", *FP16)
    hide(standin, "onnx_ir")
    printed = one_line(" ".join(standin.cold_cli(*build)))
    assert "The FP16 engine is unchecked. onnx_ir is hidden." in printed
