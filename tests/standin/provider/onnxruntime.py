"""ONNX Runtime's classic TensorRT provider, as the CPU's with two of its habits.

It splits each item of a profile at the first colon. It captures one graph, round the buffers of its
first run, and replays that for every later run.
"""

import importlib
import sys
from pathlib import Path

from cuda.bindings import driver

# The real package takes this module's place.
sys.path.remove(str(Path(__file__).parent))
del sys.modules[__name__]
onnxruntime = importlib.import_module(__name__)
_RealSession = onnxruntime.InferenceSession
_NAME = "TensorrtExecutionProvider"


class _Binding:
    """An I/O binding on the CPU, since the stand-in's device memory is the host's."""

    def __init__(self, real):
        self.real = real
        self.get_outputs = real.get_outputs

    def bind_input(self, name, device, *rest):
        self.real.bind_input(name, "cpu", *rest)

    def bind_output(self, name, device="cpu", *rest):
        self.real.bind_output(name, "cpu", *rest)


class _Session:
    """A session on the CPU, whose bound runs are queued on the stand-in's stream."""

    def __init__(self, source, config, chosen, enable_fallback):
        self._real = _RealSession(source, config, ["CPUExecutionProvider"])
        options = chosen[0][1]
        self._stream = int(options["user_compute_stream"])
        self._wants_graph = options["trt_cuda_graph_enable"] == "True"
        self._captured = None
        items = options.get("trt_profile_max_shapes", "").split(",")
        ranged = {item.partition(":")[0] for item in items}
        for tensor in self._real.get_inputs():
            is_static = all(isinstance(size, int) for size in tensor.shape)
            if tensor.name not in ranged and not is_static:
                raise RuntimeError(f"The dynamic input {tensor.name} has no profile.")

    def __getattr__(self, name):
        return getattr(self._real, name)

    def get_providers(self):
        return [_NAME]

    def get_provider_graph_assignment_info(self):
        return []

    def io_binding(self):
        return _Binding(self._real.io_binding())

    def _run(self, work):
        if self._wants_graph:
            self._captured = self._captured or work
        return self._captured or work

    def run(self, names, inputs, how):
        return self._run(lambda: self._real.run(names, inputs))()

    def run_with_iobinding(self, binding, how):
        work = self._run(lambda: self._real.run_with_iobinding(binding.real))
        driver._queue(self._stream, driver._work(100, work))


onnxruntime.InferenceSession = _Session
onnxruntime.get_available_providers = lambda: [_NAME]
onnxruntime.preload_dlls = lambda: None
