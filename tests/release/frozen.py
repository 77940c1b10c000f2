"""The releases' folders, and a machine that has the models which their files name."""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np

from tests.measure.test_ranks import spanning

HERE = Path(__file__).parent


def stored(release, name):
    """What one of a release's JSON files holds."""
    return json.loads(lzma.decompress((HERE / release / f"{name}.xz").read_bytes()))


SURFACES = {folder.name: stored(folder.name, "surface.json") for folder in sorted(HERE.glob("0.*"))}


def unpack(release, folder):
    """Put a release's files in the folder, byte for byte as it wrote them."""
    shutil.copytree(HERE / release, folder, dirs_exist_ok=True)
    for path in folder.glob("*.json.xz"):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))


def user_of(release, standin):
    unpack(release, standin.folder)
    for name in ("affine", "encoder", "listener"):
        shutil.copy(standin.onnx(name), standin.folder)
    for name in ("affine", "tripled", "mlp", "deep", "counter", "decoder"):
        shutil.copy(standin.engine(name), standin.folder)
    if release == "0.1.0":
        return standin
    standin.world |= {"gpus": 2, "launch_us": 2000, "poll_us": 1000}
    spanning(standin)
    (standin.folder / "samples").mkdir()
    for rows in (1, 2):
        np.save(standin.folder / "samples" / f"{rows}.npy", np.ones((rows, 16), np.float32))
    return standin


def holds(new, old):
    """Keys may have been added, and nothing else."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old
