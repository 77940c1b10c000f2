"""The releases' folders, and a machine that has the models which their files name."""

import functools
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np

from tests.measure.test_ranks import spanning


@functools.cache
def _files(release):
    with tarfile.open(Path(__file__).with_name("files.tar.xz")) as archive:
        members = [member for member in archive if member.name.startswith(f"{release}/")]
        return {member.name.partition("/")[2]: archive.extractfile(member).read() for member in members}


def stored(release, name):
    """What one of a release's JSON files holds."""
    return json.loads(_files(release)[name])


SURFACES = {release: stored(release, "surface.json") for release in ("0.1.0", "0.2.0")}


def unpack(release, folder):
    """Put a release's files in the folder, byte for byte as it wrote them."""
    for name, content in _files(release).items():
        (folder / name).write_bytes(content)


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
