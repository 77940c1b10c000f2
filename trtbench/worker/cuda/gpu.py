"""Finding a GPU and opening it."""

import os
import uuid

from trtbench.errors import MachineError, NoGpuError
from trtbench.units import plural
from trtbench.worker import install_advice

from .driver import CudaError, check, driver

_NO_DEVICE = 100
_NO_DRIVER_REMEDY = (
    "Install NVIDIA's driver, or start the container with --gpus all; nvidia-smi should work. "
    "With no GPU, --provider cpu times an ONNX model or a module on the CPU."
)


def count_gpus() -> int:
    """Start the driver. Raises with the reason if there is no GPU to use."""
    try:
        check(driver.cuInit(0))
    except CudaError as error:
        if error.status != _NO_DEVICE:
            raise MachineError(
                f"The NVIDIA driver does not start. {error.message}",
                "Check that nvidia-smi works. After a driver update, reboot.",
            ) from None
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        remedy = "Check that nvidia-smi lists one."
        if hidden is not None:
            remedy = f"CUDA_VISIBLE_DEVICES is '{hidden}'. Unset it, or name a GPU that exists."
        raise NoGpuError("The NVIDIA driver finds no GPU.", remedy) from None
    except Exception:  # the kind raised for a missing libcuda changes from release to release
        raise NoGpuError("No NVIDIA driver was found, so no GPU.", _NO_DRIVER_REMEDY) from None
    return int(check(driver.cuDeviceGetCount()))


def driver_cuda_version() -> str:
    """The newest CUDA that the driver supports."""
    version = check(driver.cuDriverGetVersion())
    return f"{version // 1000}.{version % 1000 // 10}"


def check_bindings_suit_driver() -> None:
    """Refuse bindings for a newer CUDA than the driver's, which fail only on some calls."""
    supported = driver_cuda_version()
    major = int(supported.split(".")[0])
    if major < 12:
        raise MachineError(
            f"This driver has CUDA {supported}, and trtbench needs 12 or later.",
            "Update the driver. On a Jetson that takes JetPack 6 or later.",
        )
    if major > 12:
        return
    bindings = install_advice.bindings_version() or "0"
    if int(bindings.split(".")[0]) > 12:
        raise MachineError(
            f"cuda-bindings {bindings} is too new for this driver, which has CUDA {supported}.",
            f"Run: {install_advice.pip(install_advice.BINDINGS_FOR_12)}",
        )


class Gpu:
    """One GPU, by its index among those that CUDA shows. It has no context until `use`."""

    def __init__(self, index: int) -> None:
        count = count_gpus()
        check_bindings_suit_driver()
        if index >= count:
            raise MachineError(
                f"There is no GPU {index}: this machine shows {plural(count, 'GPU')}.",
                "--device counts from 0. `trtbench doctor` lists them.",
            )
        self._device = check(driver.cuDeviceGet(index))
        name: bytes = check(driver.cuDeviceGetName(256, self._device))
        self.name = name.split(b"\0")[0].decode().strip()
        # In CUDA 12 the plain call gives a MIG slice its whole card's UUID.
        get_uuid = getattr(driver, "cuDeviceGetUuid_v2", driver.cuDeviceGetUuid)
        self.uuid = str(uuid.UUID(bytes=bytes(check(get_uuid(self._device)).bytes)))
        self.memory_bytes = int(check(driver.cuDeviceTotalMem(self._device)))
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.compute_capability = f"{major}.{minor}"
        self.sm_count = self.attribute("MULTIPROCESSOR_COUNT")
        self.is_integrated = bool(self.attribute("INTEGRATED"))  # as a Jetson's is
        self._context = None

    def attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(check(driver.cuDeviceGetAttribute(attribute, self._device)))

    def use(self) -> "Gpu":
        """Make this thread use the primary context, which TensorRT's CUDA runtime then adopts."""
        if self._context is None:
            self._context = check(driver.cuDevicePrimaryCtxRetain(self._device))
        check(driver.cuCtxSetCurrent(self._context))
        return self

    def free_memory_bytes(self) -> int:
        return int(check(driver.cuMemGetInfo()))

    def reserve_persistent_l2(self, size: int) -> None:
        check(driver.cuCtxSetLimit(driver.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE, size))
