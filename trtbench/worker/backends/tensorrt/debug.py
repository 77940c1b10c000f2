"""TensorRT's debugging aids. Each runs one untimed inference."""

import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trtbench.errors import InputError
from trtbench.files import dtypes
from trtbench.files.arrays import write_npy
from trtbench.files.dtypes import Arrays
from trtbench.worker.cuda.driver import check, driver
from trtbench.worker.runtime.layout import Layout

from .flavour import dtype_name

if TYPE_CHECKING:
    from .engine_runner import EngineRunner


def run_with_debug_sync(runner: "EngineRunner", addresses: Mapping[str, int]) -> None:
    """Synchronise after every layer, so that a fault names its layer. Enqueue would ignore it."""
    engine = runner.engine
    runner.stream.synchronize()
    with engine.trt.checked("run the engine under --debug-sync"):
        runner.api.debug_sync = True
        if not runner.api.execute_v2([addresses[tensor.name] for tensor in engine.tensors]):
            engine.trt.log.errors.append("execute_v2 returned false")
        runner.api.debug_sync = False


def save_debug_tensors(runner: "EngineRunner", upload: Callable[[], None], folder: Path) -> None:
    """Run once, and save each tensor that the engine marks. `upload` queues the inputs' copies."""
    trt = runner.engine.trt
    flag = "--debug-tensors"
    arrays: Arrays = {}

    class Listener(trt.require(trt.api, "IDebugListener", flag)):  # type: ignore[misc]
        def process_debug_tensor(
            self, address: int, location: Any, dtype: Any, shape: Any, name: str, stream: int
        ) -> None:
            layout = Layout(dtype_name(dtype), tuple(shape))
            data = np.empty(layout.size_bytes, np.uint8)
            check(driver.cuStreamSynchronize(stream))
            if math.prod(layout.shape):  # cuMemcpy works out for itself where `address` is
                check(driver.cuMemcpy(data.ctypes.data, address, data.size))
            arrays[name] = dtypes.portable(layout.unpack(data.data), layout.dtype)

    def switch(state: bool) -> None:
        runner.api.set_all_tensors_debug_state(state)
        if hasattr(runner.api, "unfused_tensors_debug_state"):
            runner.api.unfused_tensors_debug_state = state
        trt.log.errors.clear()  # either kind may be unmarked

    listener = Listener()
    with trt.checked(f"honour {flag}", InputError):
        runner.api.set_debug_listener(listener)
    runner.keep(listener)
    switch(True)
    upload()
    runner.launch()
    runner.stream.synchronize()
    switch(False)
    if not arrays:
        reason = "Build the engine with --mark-debug NAME, or --mark-debug unfused."
        if trt.compiles_at_load:
            reason += " TensorRT-RTX 1.6 reports only the second."
        trt.log.warn("no-effect", f"{flag} saved nothing: no tensor was reported. {reason}")
    stems: set[str] = set()
    for name, array in arrays.items():
        stem = re.sub(r"[^\w.-]+", "_", name).strip("._")[:120] or "tensor"
        while stem.lower() in stems:
            stem += "_"
        stems.add(stem.lower())
        write_npy(folder / f"{stem}.npy", array)
