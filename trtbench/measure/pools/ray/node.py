"""What runs on a node, as Ray's tasks. They start workers, and never load CUDA themselves."""

import contextlib
import dataclasses
import importlib.metadata
import json
import os
import platform
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray

from trtbench import codec
from trtbench.errors import InputError, MachineError, TrtbenchError
from trtbench.files import disk
from trtbench.measure import cores
from trtbench.measure.harness import Harness
from trtbench.measure.job import Job, Outcome
from trtbench.measure.pools import RunJob
from trtbench.measure.pools.ray import job_files
from trtbench.measure.pools.ray.store import Store
from trtbench.measure.progress import Progress
from trtbench.models.source import model_source
from trtbench.spec.settings import RunSettings

Files = dict[str, bytes]


@dataclass(frozen=True, kw_only=True)
class Inventory:
    """`ids` are what Ray calls its `gpus`. `software` has its runtimes, driver and cards."""

    gpus: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    cpu: str | None = None
    software: str = ""
    problems: list[str] = field(default_factory=list)


def inventory(gpus: int, cpu: bool) -> str:
    """Of as many GPUs as Ray has been told of, and of the CPU if a case needs that."""
    found, on_cpu = Inventory(), RunSettings(provider="cpu")
    cards: list[tuple[str, str]] = []
    driver = None
    with Harness() as harness:
        try:
            cards = harness.list_gpus()[:gpus] if gpus else []
            found.gpus.extend(name for name, _ in cards)
        except TrtbenchError as error:
            found.problems.append(error.message)
        try:
            if cpu:
                host = harness.identify("the CPU", on_cpu, with_device=True)
                found = dataclasses.replace(found, cpu=host.cpu)
        except TrtbenchError as error:
            found.problems.append(error.message)
        with contextlib.suppress(TrtbenchError):
            if cards:
                driver = harness.identify("the GPU", RunSettings(), with_device=True).driver
    ids = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
    installed = (f"{x.name} {x.version}".lower() for x in importlib.metadata.distributions())
    software = ", ".join(sorted({x for x in installed if x.startswith(("tensorrt", "onnxrun"))}))
    software += f"; driver {driver} for {[uuid for _, uuid in cards]}"
    found = dataclasses.replace(found, ids=ids[: len(found.gpus)], software=software)
    return json.dumps(codec.encode(found))


@dataclass(frozen=True, kw_only=True)
class Order:
    """A job, the driver's working `folder`, each file's digest, and each node's GPUs' `ids`."""

    number: int
    job: Job
    folder: str
    digests: dict[str, str]
    ids: dict[str, list[str]]


class _Relay(Progress):
    """`news` is a queue that the driver reads."""

    def __init__(self, news: Any, number: int, place: str) -> None:
        self._news, self._number, self._place = news, number, place

    def _post(self, kind: str, text: str) -> None:
        with contextlib.suppress(Exception):  # the measurement matters more than news of it
            self._news.put(json.dumps([self._number, self._place, kind, text]))

    def stage(self, text: str) -> None:
        self._post("stage", text)

    def log(self, line: str) -> None:
        self._post("log", line)


def run(
    text: str, chunks: dict[str, list[Any]], news: Any, run_job: RunJob
) -> tuple[str, str, Files]:
    """The node's ID, the outcome, and the files that it wrote. `chunks` are Ray's references."""
    order, node = codec.decode(Order, json.loads(text)), ray.get_runtime_context().get_node_id()
    held, ids = [str(each) for each in ray.get_gpu_ids()], order.ids[node]
    place = f"{platform.node()}:{node[:4]} " + (f"GPU {','.join(held)}" if held else "CPU")
    progress = _Relay(news, order.number, place)
    alone = len(held) == 1 and held[0] in ids
    share = cores.shares(len(ids))[ids.index(held[0])] if alone else None
    try:
        store = Store()
        # Ray gives a job all the CPUs of the smallest node, so a larger one could take two.
        turn = contextlib.nullcontext() if held else store.lock(f"cpu-{node}")
        with (
            turn,
            store.job_folder() as root,
            _in_copy_of(root, order.folder),
            cores.held_to(share),
        ):
            for path, digest in order.digests.items():
                there = Path(f"{root}{path}" if os.path.isabs(path) else path)
                if store.place(digest, there, map(ray.get, chunks[digest])):
                    progress.stage(f"Received {path}")
            outcome, files = _perform(
                job_files.moved_under(root, order.job), root, progress, run_job
            )
            found = json.dumps(codec.encode(dataclasses.replace(outcome, cores=share)))
            return node, found.replace(json.dumps(str(root))[1:-1], ""), files
    except OSError as error:
        failure: TrtbenchError = MachineError(f"{place} cannot keep the job's files: {error}.")
    except TrtbenchError as error:
        failure = error
    return node, json.dumps(codec.encode(Outcome.failed(order.job.cases, failure))), {}


@contextlib.contextmanager
def _in_copy_of(root: Path, folder: str) -> Iterator[None]:
    before, copy = os.getcwd(), Path(f"{root}{folder}")
    copy.mkdir(parents=True, exist_ok=True)
    os.chdir(copy)
    try:
        yield
    finally:
        os.chdir(before)


def _perform(job: Job, root: Path, progress: Progress, run_job: RunJob) -> tuple[Outcome, Files]:
    with Harness(progress) as harness:
        read = list(map(Path, job_files.read_by(job, harness.scratch)))
        for path in read:
            if not path.resolve().is_relative_to(root):
                raise InputError(
                    f"{path} is named inside another file by an absolute path, so a node would "
                    "read its own.",
                    "Make that path relative.",
                )
        # ONNX's loader refuses weights with several hard links.
        for weights in {file for path in read for file in model_source(path).files[1:]}:
            with disk.open_input(weights) as old, disk.atomic_write(weights) as own:
                shutil.copyfileobj(old, own)
        outcome = run_job(harness, job)
    written = job_files.paths_named(job, "written", "log", "cache")
    files = (file for path in written for file in job_files.files_at(Path(path)))
    return outcome, {str(file).removeprefix(str(root)): file.read_bytes() for file in files}
