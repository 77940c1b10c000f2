"""Every remedy suits the machine that it is printed on."""

import pytest

from tests.machines import message
from trtbench.worker import install_advice
from trtbench.worker.cuda import jetson


@pytest.fixture
def on(monkeypatch):
    def choose(bindings, driver, board=False):
        monkeypatch.setattr(install_advice, "bindings_version", lambda: bindings)
        monkeypatch.setattr(install_advice, "_driver_major", lambda: driver)
        monkeypatch.setattr(jetson, "is_present", lambda: board)

    return choose


@pytest.mark.parametrize(
    "bindings, driver, module, version, wanted",
    [
        ("13.3.1", 13, "tensorrt", "10.3.0.26", "'tensorrt==10.3.0.*'"),
        ("12.9.6", 12, "tensorrt", "10.3.0.26", "'tensorrt-cu12==10.3.0.*'"),
        ("12.9.4", 13, "tensorrt", None, "tensorrt-cu12"),
        ("13.3.1", 12, "tensorrt_lean", None, "tensorrt-lean-cu12"),
        ("12.9.6", 12, "tensorrt", "8.6.1.6", "'tensorrt==8.6.1.*'"),
        ("12.9.6", None, "tensorrt_rtx", None, "'tensorrt-rtx-cu12<1.7'"),
        ("13.3.1", 13, "tensorrt_rtx", "1.6.1.120", "'tensorrt-rtx==1.6.1.*'"),
    ],
)
def test_tensorrt_s_package(on, bindings, driver, module, version, wanted):
    on(bindings, driver)
    assert install_advice.tensorrt(module, version) == f"Run: pip install {wanted}"


@pytest.mark.parametrize("version", ["8.5.2.2", "8.6.2.3", "9.3.0.1", "10.0.0.6"])
def test_a_release_that_pip_lacks_is_not_advised(on, version):
    on("12.9.6", 12)
    assert install_advice.tensorrt("tensorrt", version).startswith("pip has no tensorrt")


@pytest.mark.parametrize("bindings, driver", [("12.9.6", 12), ("12.9.4", 13), (None, 12)])
def test_nothing_that_is_advised_on_cuda_12_brings_cuda_13(on, bindings, driver):
    on(bindings, driver)
    assert "pip install" not in install_advice.cupti()
    assert install_advice.bindings().endswith(",<13'")
    assert install_advice.nvml().endswith("'cuda-bindings>=12.9.6,<13'")
    assert install_advice.onnxruntime("tensorrt").endswith("'onnxruntime-gpu<1.27' 'tensorrt-cu12<11'")
    assert "-cu12<0.5" in install_advice.onnxruntime("tensorrt-rtx")


def test_on_cuda_13_the_plain_names_serve(on):
    on("13.3.1", 13)
    assert "pip install cupti-python" in install_advice.cupti()
    assert install_advice.onnxruntime("cuda").endswith("pip install onnxruntime-gpu")


def test_a_jetson_is_not_sent_to_pip(on):
    on("12.9.6", 12, board=True)
    assert "sudo apt install tensorrt" in install_advice.tensorrt("tensorrt")
    texts = install_advice.tensorrt("tensorrt", "10.3.0.26"), install_advice.onnxruntime("cuda")
    assert not any("install " in text for text in (*texts, install_advice.cupti()))


def test_bindings_with_no_nvml_still_run(standin):
    standin.world["nvml"] = "absent"
    run = standin.run("mlp")
    assert run["metrics"]["gpu_ms"] and "total" not in run["memory_bytes"]
    assert "has no NVML" in message(run, "instrument-failed")


def test_an_old_cuda_python_does_not_hide_the_bindings(host):
    """Up to 12.6, `cuda` has an __init__.py, and so wins wherever it is on the path."""
    (host.folder / "system" / "cuda").mkdir(parents=True)
    (host.folder / "system" / "cuda" / "__init__.py").write_text("__version__ = '12.6.0'")
    program = """
import sys
sys.path.append("system")
from trtbench.worker.cuda.driver import driver
print(sys.modules["cuda"].__version__, hasattr(driver, "cuInit"))
"""
    assert host.python(program) == "12.6.0 True\n"


def test_a_driver_from_before_cuda_12(standin):
    engine = standin.engine("mlp")
    standin.world["cuda"] = 11040
    assert "takes JetPack 6" in standin.error("run", engine, code=3)
