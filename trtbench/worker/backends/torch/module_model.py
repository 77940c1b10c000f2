"""A PyTorch module as a loaded model, eager or compiled, and its runner on the CPU."""

import contextlib
import itertools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from trtbench.errors import InputError, MachineError
from trtbench.files.dtypes import Array, Arrays
from trtbench.spec.result import Environment, Method, Run
from trtbench.spec.settings import RunSettings
from trtbench.worker.runtime.array_runner import ArrayRunner
from trtbench.worker.runtime.interface import LoadedModel, Runner, Usage
from trtbench.worker.runtime.stream import WorkStream
from trtbench.worker.runtime.worker_context import WorkerContext

from .axes import tensors_of
from .user_module import UserModule, as_array

_HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}
_MOST_COMPILATIONS = 256  # past its limit, which is 8, PyTorch would run eagerly in silence
_MAY_FILL_THE_QUEUE = 250  # a module with this many parameters may make a thousand launches


class ModuleModel(LoadedModel):
    """A module, whose inputs and outputs keep their types, as an engine's do."""

    def __init__(self, worker: WorkerContext, name: str) -> None:
        settings = worker.settings
        self.device = _open_gpu(worker) if worker.uses_gpu else torch.device("cpu")
        self.is_compiled = "compile" in (settings.provider or "")
        self._may_recompile = self.is_compiled
        start = time.perf_counter()
        self.module = UserModule(name)
        half = _HALVES.get(settings.build.half_type or "")
        self.module.move(self.device, half)
        if worker.uses_gpu:  # by default PyTorch allows TF32 only in convolutions
            torch.backends.cuda.matmul.allow_tf32 = settings.build.tf32
            torch.backends.cudnn.allow_tf32 = settings.build.tf32
        outputs = self.module.try_on(self.module.examples, self.device)
        for output_name, array in outputs.items():
            if half and array.dtype == np.float16:
                outputs[output_name] = array.astype(np.float32)
        super().__init__(worker, tensors_of(self.module.examples, outputs, RunSettings()))
        with contextlib.suppress(InputError):  # the flags may be for another model, until a load
            self.tensors = tensors_of(self.module.examples, outputs, settings)
        self.cold_start_ms["make"] = (time.perf_counter() - start) * 1e3
        self._types = {name: array.dtype for name, array in outputs.items()}
        if worker.uses_gpu:
            torch.cuda.synchronize()  # other streams do not wait for this one
            torch.cuda.empty_cache()
        if self.is_compiled:
            self._compile()

    def _compile(self) -> None:
        """PyTorch compiles when it meets a new shape, and each is run before it is timed."""
        from torch._dynamo import config
        from torch._inductor import config as inductor

        inductor.compile_threads = 1  # a pool could still be starting while the model is timed
        config.cache_size_limit = _MOST_COMPILATIONS
        if len(list(self.module.parameters())) > _MAY_FILL_THE_QUEUE:
            # That launcher keeps the GIL, so nothing could release a held stream that is full.
            inductor.use_static_cuda_launcher = False
        self.module.module = torch.compile(self.module.module)

    def call(self, tensors: Sequence[Any]) -> list[Any]:
        start = time.perf_counter()
        try:
            with torch.inference_mode():
                outputs = self.module.forward(tensors)
        except Exception as error:
            raise self.module.failure(f"Running {self.module.name}", error) from None
        if self.is_compiled:
            self.cold_start_ms.setdefault("compile", (time.perf_counter() - start) * 1e3)
        return outputs

    def arrays(self, tensors: Sequence[Any]) -> Arrays:
        """What a call gives, in the outputs' own types."""
        if self._may_recompile:
            self._refuse_recompiling(tensors)
        arrays = {}
        for (name, dtype), tensor in zip(self._types.items(), self.call(tensors), strict=True):
            arrays[name] = as_array(tensor).astype(dtype, copy=False)
        return arrays

    def _refuse_recompiling(self, tensors: Sequence[Any]) -> None:
        """Compiling would be timed. A second call may still do it, once a cache has filled."""
        self.call(tensors)
        self.call(tensors)
        with torch._dynamo.config.patch(error_on_recompile=True):
            self.call(tensors)
        self._may_recompile = False

    def runner(self, stream: WorkStream, usage: Usage) -> Runner:
        if stream.is_gpu:
            from .gpu_runner import GpuRunner

            return GpuRunner(self, stream)
        if self.is_compiled and self.settings.load.serves and not usage.is_fixed:
            raise InputError("On the CPU, a compiled module cannot serve samples under traffic.")
        return CpuRunner(self, stream)

    def describe(self) -> Run:
        provider = "cpu" if self.settings.provider == "torch-cpu" else self.settings.provider
        library = Environment(runtime="torch", runtime_version=str(torch.__version__))
        return Run(name="", environment=library, method=Method(provider=provider))

    def memory_bytes(self) -> dict[str, int]:
        if not self.worker.uses_gpu or self.settings.load.together:  # which share the allocator
            return {}
        tensors = itertools.chain(self.module.parameters(), self.module.buffers())
        weights = sum(tensor.nbytes for tensor in tensors)
        return {"weights": weights, "activations": max(torch.cuda.memory_reserved() - weights, 0)}


class CpuRunner(ArrayRunner):
    """A module on tensors that share the memory of NumPy's arrays."""

    model: ModuleModel

    def run_once(self, inputs: Arrays) -> Arrays:
        names = self.model.module.examples
        return self.model.arrays([torch.from_numpy(inputs[name]) for name in names])

    def compute(self, inputs: Arrays) -> Sequence[Array]:
        return list(self.run_once(inputs).values())


def _open_gpu(worker: WorkerContext) -> Any:
    """PyTorch adopts the primary context, which is ours too."""
    worker.gpu.use()
    if not torch.cuda.is_available():
        raise MachineError(
            f"PyTorch {torch.__version__} cannot use this GPU.",
            "Install a build of it for this driver's CUDA, or give --provider cpu.",
        )
    torch.cuda.set_device(worker.settings.device)
    torch.cuda.set_stream(torch.cuda.ExternalStream(worker.first_stream.address))
    return torch.device("cuda", worker.settings.device)
