"""What runs on a node, as Ray's tasks. They start workers, and never load CUDA themselves."""

import contextlib
import importlib.metadata
import json
import os
import platform
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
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
from trtbench.measure.progress import Progress
from trtbench.models.source import model_source
from trtbench.spec.settings import RunSettings

from . import job_files
from .store import Store

Files = dict[str, bytes]  # their contents, by their paths on the driver


@dataclass(frozen=True, kw_only=True)
class Inventory:
    gpus: list[str] = field(default_factory=list)  # each one's model
    ids: list[str] = field(default_factory=list)  # what Ray calls each of those
    cpu: str | None = None  # its model, if a case needs a CPU
    software: str = ""  # its runtimes, driver and cards, on which a resumed job depends
    problems: list[str] = field(default_factory=list)  # why a device of its cannot be used


def inventory(gpus: int, cpu: bool) -> str:
    """This node's Inventory as JSON: as many GPUs as Ray has been told of, and the CPU if asked."""
    cards: list[tuple[str, str]] = []
    cpu_name = driver = None
    problems = []
    with Harness() as harness:
        if gpus:
            try:
                cards = harness.list_gpus()[:gpus]
            except TrtbenchError as error:
                problems.append(error.message)
        if cpu:
            try:
                on_cpu = RunSettings(provider="cpu")
                cpu_name = harness.identify("the CPU", on_cpu, with_device=True).cpu
            except TrtbenchError as error:
                problems.append(error.message)
        if cards:
            with contextlib.suppress(TrtbenchError):
                driver = harness.identify("the GPU", RunSettings(), with_device=True).driver
    every_index = ",".join(map(str, range(gpus)))
    ids = os.environ.get("CUDA_VISIBLE_DEVICES", every_index).split(",")
    uuids = [uuid for _, uuid in cards]
    node_inventory = Inventory(
        gpus=[name for name, _ in cards],
        ids=ids[: len(cards)],
        cpu=cpu_name,
        software=f"{_installed_runtimes()}; driver {driver} for {uuids}",
        problems=problems,
    )
    return json.dumps(codec.encode(node_inventory))


def _installed_runtimes() -> str:
    runtimes = set()
    for package in importlib.metadata.distributions():
        release = f"{package.name} {package.version}".lower()
        if release.startswith(("tensorrt", "onnxrun")):
            runtimes.add(release)
    return ", ".join(sorted(runtimes))


@dataclass(frozen=True, kw_only=True)
class Order:
    """A job as the driver sends it to a node."""

    number: int  # its index among the tasks
    job: Job  # with its paths as they are on the driver
    folder: str  # the driver's working folder
    digests: dict[str, str]  # of each file that it reads, by its path
    ids: dict[str, list[str]]  # what Ray calls each node's GPUs, by the node's ID


class _Relay(Progress):
    """A job's progress, which it posts to `news`, a queue that the driver reads."""

    def __init__(self, news: Any, number: int, place: str) -> None:
        self._news = news
        self._number = number
        self._place = place

    def _post(self, kind: str, text: str) -> None:
        with contextlib.suppress(Exception):  # the measurement matters more than news of it
            self._news.put(json.dumps([self._number, self._place, kind, text]))

    def stage(self, text: str) -> None:
        self._post("stage", text)

    def log(self, line: str) -> None:
        self._post("log", line)


def run(order_json: str, chunks: dict[str, list[Any]], news: Any, run_job: RunJob) -> tuple[str, str, Files]:
    """Run an Order, given as JSON. `chunks` are Ray's references to each file, by its digest.

    It returns the node's ID, the Outcome as JSON, and the files that the job wrote.
    """
    order = codec.decode(Order, json.loads(order_json))
    node_id = ray.get_runtime_context().get_node_id()
    held_gpus = [str(gpu) for gpu in ray.get_gpu_ids()]
    device = f"GPU {','.join(held_gpus)}" if held_gpus else "CPU"
    place = f"{platform.node()}:{node_id[:4]} {device}"
    progress = _Relay(news, order.number, place)
    share = _share_of_cores(held_gpus, order.ids[node_id])
    try:
        store = Store()
        # Ray gives a job all the CPUs of the smallest node, so a larger one could take two.
        cpu_lock = contextlib.nullcontext() if held_gpus else store.lock(f"cpu-{node_id}")
        with cpu_lock, store.job_folder() as root, _in_copy_of(order.folder, root), cores.held_to(share):
            for path, digest in order.digests.items():
                copy = Path(f"{root}{path}" if os.path.isabs(path) else path)
                if store.place(digest, copy, map(ray.get, chunks[digest])):
                    progress.stage(f"Received {path}")
            job = job_files.moved_under(root, order.job)
            outcome, files = _perform(job, root, progress, run_job)
            outcome_json = json.dumps(codec.encode(replace(outcome, cores=share)))
            # Without the root, its paths are the driver's again.
            escaped_root = json.dumps(str(root))[1:-1]
            return node_id, outcome_json.replace(escaped_root, ""), files
    except OSError as error:
        failure: TrtbenchError = MachineError(f"{place} cannot keep the job's files: {error}.")
    except TrtbenchError as error:
        failure = error
    return node_id, json.dumps(codec.encode(Outcome.failed(order.job.cases, failure))), {}


def _share_of_cores(held_gpus: list[str], all_gpus: list[str]) -> tuple[int, ...] | None:
    """The cores that go with a job's one GPU. Any other job may use them all."""
    if len(held_gpus) != 1 or held_gpus[0] not in all_gpus:
        return None
    return cores.shares(len(all_gpus))[all_gpus.index(held_gpus[0])]


@contextlib.contextmanager
def _in_copy_of(folder: str, root: Path) -> Iterator[None]:
    """Work in the place under `root` that stands for the driver's `folder`."""
    before = os.getcwd()
    copy = Path(f"{root}{folder}")
    copy.mkdir(parents=True, exist_ok=True)
    os.chdir(copy)
    try:
        yield
    finally:
        os.chdir(before)


def _perform(job: Job, root: Path, progress: Progress, run_job: RunJob) -> tuple[Outcome, Files]:
    with Harness(progress) as harness:
        inputs = list(map(Path, job_files.read_by(job, harness.scratch)))
        for path in inputs:
            if not path.resolve().is_relative_to(root):
                raise InputError(
                    f"{path} is named inside another file by an absolute path, so a node would read its own.",
                    "Make that path relative.",
                )
        _copy_weights(inputs)
        outcome = run_job(harness, job)
    written: Files = {}
    for named_path in job_files.paths_named(job, "written", "log", "cache"):
        for file in job_files.files_at(Path(named_path)):
            written[str(file).removeprefix(str(root))] = file.read_bytes()
    return outcome, written


def _copy_weights(inputs: list[Path]) -> None:
    """Replace the links to models' weights by copies, since ONNX's loader refuses hard links."""
    weights: set[Path] = set()
    for path in inputs:
        weights.update(model_source(path).files[1:])
    for path in weights:
        with disk.open_input(path) as link, disk.atomic_write(path) as copy:
            shutil.copyfileobj(link, copy)
