"""Whether TensorRT-RTX has compiled an engine's kernels before. A worker reads and writes them."""

import hashlib
import os

from trtbench.files import disk
from trtbench.spec.plan import Plan
from trtbench.spec.settings import RunSettings


def fingerprint(plan: Plan) -> str:
    """What a model's cache files start with. A clash would only have two models share them."""
    path = plan.source if os.path.isfile(plan.source) else plan.path
    size = os.path.getsize(path)
    digest = hashlib.sha256(str(size).encode())
    with open(path, "rb") as file:
        for part in range(16):
            file.seek(size * part // 16)
            digest.update(file.read(1 << 14))
    return digest.hexdigest()[:24]


def will_compile(plan: Plan, settings: RunSettings) -> bool:
    """Whether loading the plan will compile kernels, and keep them for the next load."""
    if not plan.header or plan.header.flavour != "rtx" or not settings.use_runtime_cache:
        return False
    if settings.runtime_cache:
        return not os.path.exists(settings.runtime_cache)
    return not any(disk.cache_folder().glob(f"{fingerprint(plan)}*.runtime"))
