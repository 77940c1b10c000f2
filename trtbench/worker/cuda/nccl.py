"""NCCL, as far as it takes to make the communicator that a multi-device engine needs."""

import contextlib
import ctypes
import functools
import os

from trtbench.errors import GpuMemoryError, MachineError
from trtbench.worker.install_advice import pip
from trtbench.worker.rank_barrier import RankBarrier

from .driver import MEMORY_REMEDY
from .gpu import driver_cuda_version

_CAPSULE_NAME = b"ncclComm_t"  # a capsule keeps only a pointer to its name


class _UniqueId(ctypes.Structure):
    """NCCL's name for one group of ranks."""

    _fields_ = (("internal", ctypes.c_ubyte * 128),)


@functools.cache
def load() -> ctypes.CDLL:
    """Load NCCL. TensorRT looks for it by name, which finds a wheel's only once it is loaded."""
    # By default NCCL listens on a network interface, and starts its RAS monitoring service.
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "=lo")
    if "NCCL_RAS_ADDR" not in os.environ:
        os.environ.setdefault("NCCL_RAS_ENABLE", "0")
    path = "libnccl.so.2"
    with contextlib.suppress(ImportError, RuntimeError):  # older bindings come with no pathfinder
        from cuda.pathfinder import load_nvidia_dynamic_lib

        path = load_nvidia_dynamic_lib("nccl").abs_path or path
    try:
        library = ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)
    except OSError as error:
        package = f"nvidia-nccl-cu{driver_cuda_version().partition('.')[0]}"
        raise MachineError(
            f"A multi-device engine needs NCCL, which does not load: {error}.", f"On Linux, run: {pip(package)}"
        ) from None
    library.ncclGetErrorString.restype = library.ncclGetLastError.restype = ctypes.c_char_p
    return library


def _check(status: int) -> None:
    if status:
        words = load().ncclGetErrorString(status), load().ncclGetLastError(None)
        reason = b": ".join(filter(None, words)).decode(errors="replace").strip()
        message = f"NCCL could not join the ranks.\n  NCCL says: {reason}"
        if "out of memory" in reason:
            raise GpuMemoryError(message, MEMORY_REMEDY)
        raise MachineError(message, "NCCL_DEBUG=INFO and NCCL_DEBUG_FILE=nccl.%p.log show more.")


def communicator(barrier: RankBarrier) -> object:
    """A capsule for TensorRT, on the current GPU. It returns once every rank has called it."""
    library = load()
    unique = _UniqueId()
    handle = ctypes.c_void_p()
    if not barrier.index:
        _check(library.ncclGetUniqueId(ctypes.byref(unique)))
    unique = _UniqueId.from_buffer_copy(barrier.from_first(bytes(unique)))
    _check(library.ncclCommInitRank(ctypes.byref(handle), barrier.count, unique, barrier.index))
    kinds = ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
    new_capsule = ctypes.PYFUNCTYPE(*kinds)(("PyCapsule_New", ctypes.pythonapi))
    return new_capsule(handle, _CAPSULE_NAME, None)
