"""The CUDA driver API, as far as trtbench uses it."""

import ctypes
import enum
import functools
import importlib
import os
import pathlib
from collections import deque
from types import SimpleNamespace

import world
from world import SETTINGS, Clock

CUresult = enum.IntEnum(
    "CUresult",
    {
        "CUDA_SUCCESS": 0,
        "CUDA_ERROR_OUT_OF_MEMORY": 2,
        "CUDA_ERROR_NO_DEVICE": 100,
        "CUDA_ERROR_NOT_READY": 600,
        "CUDA_ERROR_NOT_SUPPORTED": 801,
        "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED": 901,
    },
)
CUstream_flags = enum.IntEnum("_", "CU_STREAM_NON_BLOCKING")
CUevent_flags = enum.IntEnum("_", "CU_EVENT_DISABLE_TIMING")
CUstreamWaitValue_flags = enum.IntEnum("_", "CU_STREAM_WAIT_VALUE_GEQ")
CUstreamCaptureMode = enum.IntEnum("_", "CU_STREAM_CAPTURE_MODE_THREAD_LOCAL")
CUlimit = enum.IntEnum("_", "CU_LIMIT_PERSISTING_L2_CACHE_SIZE")
_MAJOR, _MINOR = SETTINGS.compute_capability
_ATTRIBUTES = {"COMPUTE_CAPABILITY_MAJOR": _MAJOR, "COMPUTE_CAPABILITY_MINOR": _MINOR}
_ATTRIBUTES |= {"L2_CACHE_SIZE": 1 << 16, "MAX_PERSISTING_L2_CACHE_SIZE": 1 << 15}
_ATTRIBUTES |= {"KERNEL_EXEC_TIMEOUT": 0, "MULTIPROCESSOR_COUNT": SETTINGS.sms}
_ATTRIBUTES |= {"INTEGRATED": bool(SETTINGS.jetson)}
CUdevice_attribute = enum.IntEnum("_", [f"CU_DEVICE_ATTRIBUTE_{name}" for name in _ATTRIBUTES])
CU_MEMHOSTALLOC_DEVICEMAP = 2

if SETTINGS.jetson:
    importlib.import_module("trtbench.worker.cuda.jetson").ROOT = pathlib.Path(SETTINGS.jetson)

_OK = CUresult.CUDA_SUCCESS
_real_sleep = world.use_virtual_clock()
# Spinning through virtual time would take an age.
importlib.import_module("trtbench.worker.host").wait_until = world.wait_until
_streams, _events, _device_blocks, _host_blocks, _modules = {}, {}, {}, {}, {}


class _Stream:
    """A queue of steps.

    Each is a function of the time at which it may start. It gives its end, or None while it waits.
    """

    def __init__(self):
        self.free_at = 0.0
        self.steps = deque()
        self.captured = None


def _pump():
    """Run every step that can run."""
    moved = True
    while moved:
        moved = False
        for stream in _streams.values():
            while stream.steps:
                queued_at, step = stream.steps[0]
                end = step(max(queued_at, stream.free_at))
                if end is None:
                    break
                stream.free_at = end
                moved = True
                stream.steps.popleft()


def _wait_until(is_done):
    """This really blocks, so only another thread can end the wait on a held stream."""
    _pump()
    while not is_done():
        _real_sleep(0.002)
        _pump()


def _queue(handle, step, host_us=1):
    stream = _streams[handle]
    if stream.captured is not None:
        stream.captured.append(step)
    else:
        _wait_until(lambda: len(stream.steps) < SETTINGS.queue)
        stream.steps.append((world.tick(host_us), step))
    return (_OK,)


def _work(microseconds, effect=lambda: None):
    def step(start):
        effect()
        return start + world.worn(microseconds * 1e-6) * (1 + SETTINGS.drift * start)

    return step


def _used():
    return world.CONTEXT_BYTES + sum(map(len, _device_blocks.values()))


def _block(blocks, size):
    block = ctypes.create_string_buffer(size)
    blocks[ctypes.addressof(block)] = block
    return _OK, ctypes.addressof(block)


def _handle(table, value):
    table[len(table) + 1] = value
    return _OK, len(table)


def _answer(*values):
    return lambda *arguments: (_OK, *values)


cuDriverGetVersion = _answer(SETTINGS.cuda)
cuDeviceTotalMem = _answer(SETTINGS.memory)
cuCtxSetCurrent = cuCtxSetLimit = cuProfilerStart = cuProfilerStop = _answer()
cuGraphDestroy = cuGraphExecDestroy = _answer()


def cuInit(flags):
    if world.is_fork() and not SETTINGS.survives_fork:
        return (CUresult.CUDA_ERROR_NOT_SUPPORTED,)
    return (_OK if world.visible() else CUresult.CUDA_ERROR_NO_DEVICE,)


def cuDeviceGetCount():
    return _OK, len(world.visible())


def cuDeviceGet(ordinal):
    return _OK, world.visible()[ordinal]


def cuDeviceGetName(length, device):
    name = SETTINGS.name if isinstance(SETTINGS.name, str) else SETTINGS.name[device]
    return _OK, name.encode() + b"\0  "


def cuDeviceGetUuid(device):
    return _OK, SimpleNamespace(bytes=bytes([device, 1 + SETTINGS.serial, *range(2, 16)]))


def cuGetErrorString(status):
    return _OK, status.name.lower().encode()


def cuDeviceGetAttribute(attribute, device):
    return _OK, _ATTRIBUTES[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]


def cuDevicePrimaryCtxRetain(device):
    world.Card.number = device
    vars(SETTINGS).update(SETTINGS.on_gpu.get(str(device), {}))
    world.hold(_used())
    return _OK, 1


def cuMemGetInfo():
    return _OK, SETTINGS.memory - sum(world.holders().values()), SETTINGS.memory


def cuMemAlloc(size):
    world.hold(_used() + size)
    if cuMemGetInfo()[1] < 0:
        world.hold(_used())
        return CUresult.CUDA_ERROR_OUT_OF_MEMORY, 0
    return _block(_device_blocks, size)


def cuMemFree(address):
    _wait_until(lambda: not any(stream.steps for stream in _streams.values()))
    del _device_blocks[address]
    world.hold(_used())
    return (_OK,)


def cuMemHostAlloc(size, flags):
    return _block(_host_blocks, size)


def cuMemFreeHost(address):
    del _host_blocks[address]
    return (_OK,)


def cuMemHostGetDevicePointer(address, flags):
    return _OK, address


def cuMemcpy(target, source, size):
    ctypes.memmove(target, source, size)
    return (_OK,)


def _copy(target, source, size, stream):
    return _queue(stream, _work(2 + size / 1e4, lambda: cuMemcpy(target, source, size)))


cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = _copy


def cuMemsetD8Async(address, value, size, stream):
    world.log("memset", size=size)
    return _queue(stream, _work(2, lambda: ctypes.memset(address, value, size)))


def cuModuleLoadData(source):
    return _handle(_modules, source)


def cuModuleUnload(module):
    del _modules[module]
    return (_OK,)


cuModuleGetFunction = _answer(1)


def cuLaunchKernel(kernel, x, y, z, block_x, block_y, block_z, shared, stream, arguments, extra):
    world.risk("kernel")
    return _queue(stream, _work(2 + world.launch_luck_us()))


def cuStreamCreate(flags):
    return _handle(_streams, _Stream())


def cuStreamSynchronize(handle):
    stream = _streams[handle]
    _wait_until(lambda: not stream.steps)
    Clock.now = max(world.tick(1), stream.free_at)
    return (_OK,)


def cuStreamQuery(handle):
    _pump()
    done = not _streams[handle].steps and _streams[handle].free_at <= world.tick(SETTINGS.poll_us)
    return (_OK if done else CUresult.CUDA_ERROR_NOT_READY,)


def cuEventQuery(handle):
    _pump()
    now, at = world.tick(SETTINGS.poll_us), _events[handle].at
    return (_OK if at is not None and at <= now else CUresult.CUDA_ERROR_NOT_READY,)


@functools.cache
def _take_real_time():
    world.log("working", gpu=world.Card.number, cores=sorted(os.sched_getaffinity(0)))
    _real_sleep(SETTINGS.real_s)
    world.log("worked", gpu=world.Card.number)


def cuStreamWaitValue32(stream, address, value, flags):
    world.risk("hold")
    if not SETTINGS.can_hold:
        return (CUresult.CUDA_ERROR_NOT_SUPPORTED,)
    if value and SETTINGS.log and not _modules:  # those of trtbench's own kernels time no engine
        world.log("hold", alive=sorted(world.holders()))
    _take_real_time()
    word = ctypes.c_uint32.from_address(address)
    return _queue(stream, lambda start: max(start, Clock.now) if word.value >= value else None)


def cuEventCreate(flags):
    return _handle(_events, SimpleNamespace(at=0.0))


def cuEventRecord(handle, stream):
    _events[handle] = record = SimpleNamespace(at=None)

    def step(start):
        record.at = start
        return start

    return _queue(stream, step)


def cuStreamWaitEvent(stream, handle, flags):
    world.log("wait", event=handle)
    record = _events[handle]
    return _queue(stream, lambda start: None if record.at is None else max(start, record.at))


def cuEventSynchronize(handle):
    _wait_until(lambda: _events[handle].at is not None)
    Clock.now = max(world.tick(1), _events[handle].at)
    return (_OK,)


def cuEventElapsedTime(start, end):
    times = _events[start].at, _events[end].at
    if None in times or max(times) > Clock.now:
        return CUresult.CUDA_ERROR_NOT_READY, 0.0
    return _OK, (times[1] - times[0]) * 1e3


def cuStreamBeginCapture(stream, mode):
    _streams[stream].captured = []
    return (_OK,)


def cuStreamEndCapture(stream):
    steps = _streams[stream].captured
    _streams[stream].captured = None
    return (_OK if SETTINGS.can_capture else CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED), steps


def cuGraphGetNodes(graph, count):
    return _OK, [], len(graph)


def cuGraphInstantiate(graph, flags):
    return _OK, graph


def cuGraphLaunch(graph, stream):
    left = deque(graph)
    reached = 0.0

    def step(start):
        nonlocal reached
        while left:
            end = left[0](max(start, reached))
            if end is None:
                return None
            reached = end
            left.popleft()
        return max(start, reached)

    return _queue(stream, step, host_us=3)
