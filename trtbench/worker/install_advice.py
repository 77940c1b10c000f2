"""What to install, in words that suit this machine. A wrong package can break a working one."""

import ctypes
import os
import sys

from .cuda import jetson

BINDINGS_FOR_12 = "cuda-bindings>=12.8,<13"


def pip(*requirements: str) -> str:
    quote = '"' if os.name == "nt" else "'"  # cmd.exe has no single quotes
    words = ["pip install"]
    for requirement in requirements:
        needs_quotes = set(requirement) & set("<>*")
        words.append(f"{quote}{requirement}{quote}" if needs_quotes else requirement)
    return " ".join(words)


def bindings_version() -> str | None:
    from importlib import metadata  # slow to import

    try:
        return metadata.version("cuda-bindings")
    except metadata.PackageNotFoundError:
        return None


def _driver_major() -> int | None:
    """The driver's CUDA release, asked of the driver itself, since the bindings may be missing."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000 or None


def is_on_cuda_12() -> bool:
    """Whether the driver is, or the bindings, which PyTorch may have pinned on any driver."""
    return (bindings_version() or "").startswith("12.") or (_driver_major() or 13) < 13


def bindings() -> str:
    return f"Run: {pip(BINDINGS_FOR_12 if is_on_cuda_12() else 'cuda-bindings')}"


def nvml() -> str:
    newer = "cuda-bindings>=12.9.6,<13" if is_on_cuda_12() else "cuda-bindings>=13.2"
    return (
        "If PyTorch or cupti-python pins that release, give trtbench an environment of its own. "
        f"Otherwise run: {pip(newer)}"
    )


def cupti() -> str:
    if sys.platform != "linux" or jetson.is_present():
        return "cupti-python is not made for this platform."
    if is_on_cuda_12():
        return (
            "For CUDA 12 it needs an environment of its own, with trtbench's [cu12,cupti] extras, "
            "because it pins a release of cuda-bindings that has no NVML."
        )
    return f"Run: {pip('cupti-python')} (the [cupti] extra)"


def tensorrt(module: str, version: str | None = None) -> str:
    """How to get this package, in the `version` that built an engine if there is one."""
    package = module.replace("_", "-")
    if jetson.is_present():
        if version:
            return "On a Jetson only JetPack's own TensorRT runs, so the engine must be built by it."
        return "Run: sudo apt install tensorrt (a venv needs --system-site-packages)"
    suffix = "-cu12" if is_on_cuda_12() else ""
    if version is None:
        limit = "<1.7" if module == "tensorrt_rtx" else ""
        return f"Run: {pip(package + suffix + limit)}"
    release = tuple(map(int, version.split(".")[:3]))
    pinned = f"=={'.'.join(map(str, release))}.*"
    if release == (8, 6, 1):  # which is built for CUDA 12, and has no package named so
        return f"Run: {pip(package + pinned)}"
    oldest_on_pypi = (1, 4) if module == "tensorrt_rtx" else (10, 0, 1)
    if release < oldest_on_pypi:
        return f"pip has no {package} {version}. NVIDIA's archives, containers or JetPack may."
    return f"Run: {pip(package + suffix + pinned)}"


def onnxruntime(provider: str) -> str:
    if provider == "cpu":
        return f"Run: {pip('onnx', 'onnx-ir', 'onnxruntime')}"
    if jetson.is_present():
        return "pip's GPU builds are not for a Jetson. Install one that is made for your JetPack."
    if provider == "tensorrt-rtx":
        package = f"onnxruntime-ep-nv-tensorrt-rtx-cu{12 if is_on_cuda_12() else 13}"
        return f"Run: {pip(f'{package}<0.5', 'onnxruntime>=1.24')}"
    runtime = "onnxruntime-gpu<1.27" if is_on_cuda_12() else "onnxruntime-gpu"
    packages = [runtime]
    if provider == "tensorrt":
        packages.append("tensorrt-cu12<11" if is_on_cuda_12() else "tensorrt<11")
    return f"Run: pip uninstall onnxruntime && {pip(*packages)}"
