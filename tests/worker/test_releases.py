"""Quirks of TensorRT releases and platforms that neither the stand-in nor a GPU here shows."""

import sys
from types import SimpleNamespace

import pytest

from trtbench.errors import InputError, MachineError
from trtbench.spec.settings import RunSettings
from trtbench.worker.backends.onnxruntime import providers
from trtbench.worker.backends.tensorrt import flavour
from trtbench.worker.backends.tensorrt.log import Log


def fails(logger):
    raise TypeError("pybind11::init(): factory function returned nullptr")


@pytest.fixture
def trt(monkeypatch):
    api = SimpleNamespace(__version__="10.0.1", ILogger=object, Runtime=fails)
    monkeypatch.setitem(sys.modules, "tensorrt", api)
    return flavour.TensorRT(["tensorrt"], Log(None, print, print))


def test_a_runtime_that_cannot_be_made_is_a_clear_error(trt):
    with pytest.raises(MachineError, match="cannot start its runtime"):
        trt.make("Runtime")


def test_an_old_version_compatible_engine_gets_the_old_memory_calls(trt):
    def too_new(profile):
        trt.log.errors.append("this call needs an engine from 10.1 or later")
        return 0

    engine = SimpleNamespace(
        get_device_memory_size_for_profile_v2=too_new, get_device_memory_size_for_profile=lambda profile: 4096
    )
    assert trt.scratch_bytes(engine, 0) == 4096
    assert not trt.log.errors


def test_a_shape_tensor_s_cut_range_is_refused(trt):
    engine = SimpleNamespace(
        get_profile_shape_input=lambda profile, name: [[1], [2], [3]], get_tensor_shape=lambda name: (2,)
    )
    with pytest.raises(InputError, match="whole range of the shape tensor 'size'"):
        trt.shape_values(engine, "size", 0)


@pytest.mark.parametrize("name, says_so", [("cuda", True), ("tensorrt", False)])
def test_each_provider_is_given_our_stream_in_its_own_way(monkeypatch, name, says_so):
    monkeypatch.setattr(providers, "import_onnxruntime", SimpleNamespace)
    monkeypatch.setattr(providers, "is_available", lambda name: True)
    options = providers.Provider(RunSettings(provider=name), print).options(77, [{}])
    assert options["user_compute_stream"] == "77"
    assert ("has_user_compute_stream" in options) == says_so


@pytest.mark.parametrize("newer_call", [1000, 1500])
def test_a_profile_s_memory_has_room_for_streamed_weights(trt, newer_call):
    """From 10.1 to 10.11 the newer call gives what the older one does."""
    engine = SimpleNamespace(
        get_device_memory_size_for_profile=lambda profile: 1000,
        get_device_memory_size_for_profile_v2=lambda profile: newer_call,
        weight_streaming_scratch_memory_size=500,
        device_memory_size_v2=9000,
    )
    assert trt.scratch_bytes(engine, 0, streams_weights=True) == 1500
