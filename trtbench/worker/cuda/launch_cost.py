"""What the GPU takes to start a kernel in this process, with no engine involved.

The driver settles that as it opens the GPU, and some processes get a tenth more than others. With
no graph an engine pays it for every kernel, so its processes fall into two groups.
"""

import ctypes
import statistics

from .driver import DeviceBuffer, Event, Stream, check, driver
from .stream_hold import StreamHold

# Two kernels that do next to nothing. The driver compiles them for whichever GPU it has.
_PTX = b"""
.version 7.0
.target sm_50
.address_size 64
.visible .entry empty(.param .u64 word) { ret; }
.visible .entry count(.param .u64 word) {
    .reg .u64 %address;
    .reg .u32 %value;
    ld.param.u64 %address, [word];
    ld.global.u32 %value, [%address];
    add.u32 %value, %value, 1;
    st.global.u32 [%address], %value;
    ret;
}
"""
_LAUNCHES = 40
_REPEATS = 7
_PATIENCE_S = 0.2


def launch_us(stream: Stream, sm_count: int) -> float | None:
    """The microseconds of one trivial kernel, or None if the stream could not be held."""
    source = ctypes.create_string_buffer(_PTX)
    module = check(driver.cuModuleLoadData(ctypes.addressof(source)))
    word = DeviceBuffer(4)
    hold = StreamHold(stream, _PATIENCE_S)
    start, end = Event(), Event()
    arguments = (word.address,), (ctypes.c_void_p,)
    kernels = [
        (check(driver.cuModuleGetFunction(module, name)), blocks)
        for name, blocks in ((b"empty", 1), (b"count", sm_count))
    ]

    def launch(times: int) -> None:
        for kernel, blocks in kernels:
            for _ in range(times):
                shape = (blocks, 1, 1, 32, 1, 1, 0)
                check(driver.cuLaunchKernel(kernel, *shape, stream.handle, arguments, 0))

    launch(1)  # a kernel is loaded at its first launch, which would wait on a held stream
    stream.synchronize()
    samples = []
    with hold.watched():
        for _ in range(_REPEATS):
            hold.engage()
            start.record(stream)
            launch(_LAUNCHES)
            end.record(stream)
            held = hold.release()
            end.synchronize()
            if not held:
                break
            samples.append(end.ms_since(start) * 1e3 / (_LAUNCHES * len(kernels)))
    word.close()
    check(driver.cuModuleUnload(module))
    return round(statistics.median(samples), 4) if len(samples) == _REPEATS else None
