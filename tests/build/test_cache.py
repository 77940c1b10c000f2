"""An ONNX model is built once, until anything that its engine depends on changes."""

import os

import numpy as np
import onnx
import pytest

from tests.machines import FP16, QUICK, TIMED, UNGATED, codes
from trtbench.build import cache
from trtbench.spec.result import Engine


@pytest.fixture
def user(standin):
    standin.copy(standin.onnx("affine"), "m.onnx")
    standin.world["unique_builds"] = True
    return standin


def engine_of(user, *flags, model="m.onnx"):
    """The digest of the engine that a run timed. No two builds of the stand-in share one."""
    return user.run(user.folder / model, "--runtime=tensorrt", *flags)["engine"]["sha256"]


def entries(machine):
    return list((machine.folder / ".engines").glob("*.built"))


def test_a_second_run_builds_nothing_and_says_all_that_the_first_did(machine):
    command = ("run", machine.onnx("affine"), *machine.runtime, *FP16, *QUICK)
    assert "Building" in machine.cli(*command, "-o", "1.json").stderr
    said = machine.cli(*command, "-o", "2.json").stderr
    assert "Using the cached engine" in said and "Building" not in said
    first, second = (machine.read_json(name)["runs"][0] for name in ("1.json", "2.json"))
    assert second["engine"] == first["engine"]
    assert second["engine"]["check"]["on"]
    assert "shapes-guessed" in codes(second)


def test_it_goes_by_content_and_not_by_name_or_by_how_it_is_timed(user):
    first = engine_of(user)
    user.copy(user.folder / "m.onnx", "other/n.onnx")
    assert engine_of(user, "--cuda-graph", "--streams", "2", model="other/n.onnx") == first


@pytest.mark.parametrize("flags", [("--opt-level", "5"), ("--batch", "4"), ("--rate", "900/s")])
def test_another_recipe_is_another_engine(user, flags):
    first, other = engine_of(user), engine_of(user, *flags)
    assert other != first
    assert (engine_of(user), engine_of(user, *flags)) == (first, other)


@pytest.mark.parametrize("world", [{"tensorrt": "10.3.0.26"}, {"name": "Other GPU"}])
def test_so_is_another_tensorrt_or_gpu(user, world):
    first = engine_of(user)
    user.world |= world
    assert engine_of(user) != first


def test_a_model_that_changes_and_keeps_its_size_and_time_is_built_again(user):
    model = user.folder / "m.onnx"
    engine_of(user)
    before = model.stat()
    user.copy(user.onnx("tripled"), "m.onnx")
    os.utime(model, ns=(before.st_atime_ns, before.st_mtime_ns))
    outputs, _ = user.outputs(model, "--runtime", "tensorrt", "--input", "x=1")
    assert model.stat().st_size == before.st_size
    assert (outputs["y"] == 4).all()
    user.copy(user.onnx("affine"), "m.onnx")
    outputs, _ = user.outputs(model, "--runtime", "tensorrt", "--input", "x=1")
    assert (outputs["y"] == 3).all()


def test_weights_in_another_file_and_samples_count_too(user):
    model = onnx.load(user.onnx("mlp"))
    onnx.save(model, user.folder / "m.onnx", save_as_external_data=True, location="weights")
    (user.folder / "samples").mkdir()
    np.savez(user.folder / "samples/a.npz", x=np.zeros((4, 16), np.float32))
    engines = [engine_of(user, "--input", "samples") for _ in range(2)]
    np.savez(user.folder / "samples/a.npz", x=np.ones((4, 16), np.float32))
    engines.append(engine_of(user, "--input", "samples"))
    weights = user.folder / "weights"
    weights.write_bytes(bytes(4) + weights.read_bytes()[4:])
    engines.append(engine_of(user, "--input", "samples"))
    assert [engines.index(engine) for engine in engines] == [0, 0, 2, 3]


@pytest.mark.parametrize("flags", [("--no-engine-cache",), ("--no-timing-cache",), ("--timing-cache", "t.cache")])
def test_the_cache_can_be_skipped(user, flags):
    assert engine_of(user, *flags) != engine_of(user, *flags)
    assert not entries(user)


@pytest.mark.parametrize("damage", [lambda data: data[:-1] + b"?", lambda data: data[9:]])
def test_a_damaged_entry_is_built_again(user, damage):
    first = engine_of(user)
    (entry,) = entries(user)
    entry.write_bytes(damage(entry.read_bytes()))
    second = engine_of(user)
    assert first != second == engine_of(user)


def test_a_cache_that_cannot_be_written_fails_nothing(user):
    user.variables["TRTBENCH_ENGINE_CACHE"] = str(user.write("a-file", "") / "engines")
    assert engine_of(user) != engine_of(user)


def test_two_sides_never_share_a_build(user):
    user.copy(user.folder / "m.onnx", "copy.onnx")
    flags = ("--runtime=tensorrt", *TIMED, *UNGATED)

    def engines(new):
        result = user.json("compare", "m.onnx", new, *flags)
        return [result[side][0]["engine"]["sha256"] for side in ("base_runs", "runs")]

    base, new = engines("copy.onnx")
    assert base != new
    assert engines("m.onnx") == [base, new]


def test_the_engines_used_longest_ago_make_room(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTBENCH_ENGINE_CACHE", str(tmp_path / "engines"))
    monkeypatch.setattr(cache, "MOST_BYTES", 25_000)
    plan, copy = tmp_path / "plan", tmp_path / "copy"

    def store(key, size, age_s=0):
        plan.write_bytes(bytes(size))
        cache.store(key, plan, cache.BuildReport(cache.disk.digest(plan), Engine(), []))
        for entry in (tmp_path / "engines").glob(f"{key}.*"):
            os.utime(entry, (entry.stat().st_mtime - age_s,) * 2)

    store("used", 10_000, age_s=200)
    store("unused", 10_000, age_s=100)
    assert cache.fetch("used", copy)
    store("new", 10_000)
    store("huge", 30_000)
    assert [key for key in ("used", "unused", "new", "huge") if cache.fetch(key, copy)] == ["used", "new"]
    assert (tmp_path / "engines").stat().st_mode & 0o077 == 0
