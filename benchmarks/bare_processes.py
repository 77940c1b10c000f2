"""Prints the seconds that so many processes take only to start CUDA and end, 16 at a time."""

import os
import sys
import time

from cuda.bindings import driver


def wave(count):
    for _ in range(count):
        if not os.fork():
            driver.cuInit(0)
            os._exit(driver.cuDevicePrimaryCtxRetain(driver.cuDeviceGet(0)[1])[0])
    if sum(os.wait()[1] for _ in range(count)):
        sys.exit("CUDA did not start.")


if __name__ == "__main__":
    start = time.perf_counter()
    for left in range(int(sys.argv[1]), 0, -16):
        wave(min(left, 16))
    print(f"{time.perf_counter() - start:.1f}")
