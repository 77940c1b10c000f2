"""The stand-in's settings, its clock, and the memory that its processes share."""

import functools
import json
import mmap
import os
import signal
import threading
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

SETTINGS = SimpleNamespace(
    **{
        "folder": None,  # where processes say how much memory they hold
        "gpus": 1,
        "name": "Stand-in GPU",  # or a list, with one for each GPU
        "serial": 0,  # tells its GPUs' UUIDs from those of another machine
        "real_s": 0,  # the real time that a process sleeps in its first timed inference
        "memory": 1 << 30,
        "tensorrt": "10.16.1.11",
        "node_us": 100,  # the GPU's time for each node
        "kind_us": {},  # what takes the place of that, by the kind of node
        "speeds": {},  # by a builder's option, the factor on the time of an engine that sets it
        "launch_us": 3,  # the host's time to launch each
        "reshape_us": 0,  # the host's time for the first launch after a change of shape
        "details_us": 0,  # the host's time to launch with detailed layer information
        "shape_bytes": 0,  # the host memory that it keeps after each such change
        "poll_us": 5,  # the host's time to ask whether a stream or an event is done
        "stall": None,  # [n, seconds]: the GPU stops for so long in its nth inference
        "host_stall": None,  # the same for the host, in its nth wait for a request
        "drift": 0,  # by how much the GPU slows in each second
        "cold_s": 0,  # for how long from a process's start it is 5% slower
        "wear": 0,  # by how much each second of any process's work slows it for all of them
        "luck": 0,  # by how much places in memory are in turn slower and faster than the truth
        "launch_luck_us": 0,  # what each kernel costs more in half of the processes, with no graph
        "wake_us": 0,  # what the host's next launch costs after a pause; it halves with each launch
        "log": False,  # whether to record calls, for `Machine.calls`
        "log_inputs": False,  # whether those include the first input of every inference
        "queue": 1000,  # the launches that a stream holds before it blocks
        "nvml": True,  # or False where it does not start, or "absent" where it does not import
        "nvml_s": 0,  # the real time that it takes to start
        "gpm": {},  # the percentages that NVML's performance monitoring gives, by their IDs
        "cuda": 13000,
        "sms": 132,
        "compute_capability": [9, 0],
        "nvml_lacks": [],  # "temperature_v" or "instant power", as older drivers do
        "jetson": None,  # the root of a made-up Jetson's files
        "crashes_in": [],  # calls that end the process: see `risk`
        "can_hold": True,
        "can_capture": True,
        "throttle": 0,
        "strangers": 0,  # other processes on the GPU
        "temporary": 0,  # bytes that each inference allocates and frees
        "load_error": None,  # what TensorRT logs as it refuses a plan
        "missing_weights": [],  # those that were stripped from every plan
        "refittable_bytes": 0,  # the size of the weights that a refit would replace
        "parser_plugins": [],  # the libraries that the parser says a model needs
        "miscomputes": None,  # a kind of node, with which a model's outputs are one too large
        "miscompiles": None,  # [kind, types]: such a node is built to give one too many, in those
        "rounds": False,  # whether FP16 tensors are really rounded, by onnx's slow reference code
        "misfuses": None,  # [kind, kind]: the second gives one too many, if fused onto the first
        "races": None,  # the name of a node that gives one too many now and then
        "race_periods": [5, 5],  # in launches, in an engine with one output and with several
        "unbuildable": None,  # [kind, how]: such a node gives an "error", "crash" or "hang"
        "unique_builds": False,  # whether no two builds give the same bytes
        "dla_cores": 0,
        "loads_meet": 0,  # a load goes on only once this many have begun, in any processes
        "on_load": None,  # "crash" or "hang"
        "on_gpu": {},  # by a GPU's number, the settings that differ once a process has opened it
        "nccl": True,  # or False where it is not installed, or the words with which it fails
        "halt": None,  # [n, signal]: a rank gets that signal in its nth collective
        "survives_fork": True,  # whether CUDA starts in a fork of the process that imported it
    }
    | json.loads(os.environ.get("STANDIN", "{}"))
)
CONTEXT_BYTES = 8 << 20
_IMPORTED_IN = os.getpid()
_counts = Counter()
kept = []


def is_fork():
    return os.getpid() != _IMPORTED_IN


@functools.cache
def launch_luck_us():
    return SETTINGS.launch_luck_us * (os.urandom(1)[0] % 2)


def risk(call):
    if call in SETTINGS.crashes_in:
        signal.raise_signal(signal.SIGSEGV)


class Clock:
    """The virtual time of this process, in seconds."""

    now = 0.0


def use_virtual_clock():
    """Replace `time`'s clock and sleep, and give the real sleep."""
    time.perf_counter = lambda: tick(0.05)
    real_sleep = time.sleep

    def sleep(seconds):
        log("sleep", seconds=seconds)
        tick(seconds * 1e6)

    time.sleep = sleep
    return real_sleep


def tick(microseconds):
    Clock.now += microseconds * 1e-6
    return Clock.now


def wait_until(moment, spin_s):
    Clock.now = max(Clock.now, moment) + stall("host_stall")


def stall(kind):
    """The seconds that this, one more of its kind, is held up by."""
    _counts[kind] += 1
    number, seconds = getattr(SETTINGS, kind) or (0, 0)
    return seconds if _counts[kind] == number else 0


def log(call, **details):
    if SETTINGS.log:
        with Path(SETTINGS.folder, "calls").open("a") as file:
            file.write(json.dumps({"call": call, "process": os.getpid(), **details}) + "\n")


def meet_other_loads():
    begun = Path(SETTINGS.folder, "loads")
    with begun.open("a") as file:
        file.write(".")
    while begun.stat().st_size < SETTINGS.loads_meet:
        threading.Event().wait(0.01)


@functools.cache
def _busy_seconds():
    with Path(SETTINGS.folder, "busy").open("a+b") as file:
        file.truncate(8)
        return memoryview(mmap.mmap(file.fileno(), 8)).cast("d")


def worn(seconds):
    """How long this much work takes, on a GPU that all the processes' work has slowed."""
    if Clock.now < SETTINGS.cold_s:
        seconds *= 1.05
    if not SETTINGS.wear:
        return seconds
    _busy_seconds()[0] += seconds
    return seconds * (1 + SETTINGS.wear * _busy_seconds()[0])


class Host:
    """A host that is slow after a sleep. Linux counts a thread's sleeps, as between blocks."""

    slept = 0
    penalty_us = 0.0

    @classmethod
    def launch_us(cls):
        status = Path("/proc/thread-self/status").read_text() if SETTINGS.wake_us else ""
        slept = status.partition("voluntary_ctxt_switches:")[2].split()[:1]
        cls.penalty_us = SETTINGS.wake_us if slept != cls.slept else cls.penalty_us / 2
        cls.slept = slept
        return cls.penalty_us


class Card:
    """The GPU that this process has opened, counted among all the machine's."""

    number = 0


def visible():
    """The numbers of the GPUs that CUDA shows."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(SETTINGS.gpus))))
    numbers = []
    for item in filter(None, listed.split(",")):
        number = int(item) if item.isdigit() else int(item[4:6], 16)  # from a UUID's first byte
        if number < SETTINGS.gpus:
            numbers.append(number)
    return numbers[:1] if "MIG-" in listed else numbers


def _holdings():
    return Path(SETTINGS.folder, f"gpu{Card.number}" if Card.number else "")


def hold(size):
    """Say that this process holds so many bytes of its GPU."""
    _holdings().mkdir(exist_ok=True)
    path = _holdings() / str(os.getpid())
    path.with_suffix(".new").write_text(str(size))
    path.with_suffix(".new").replace(path)


def holders():
    """The bytes that each living process holds."""
    held = {}
    for path in _holdings().glob("[0-9]*"):
        if path.name.isdigit() and Path("/proc", path.name).exists():
            held[int(path.name)] = int(path.read_text())
    return held
