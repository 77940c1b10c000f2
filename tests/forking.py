"""Running the command in forks of a warm interpreter, since imports are most of a short test.

The server below has imported all that does not depend on a test's settings. It forks for each
command, and that fork forks its workers. Pipes, signals and exits are all real.
"""

import atexit
import ctypes
import functools
import gc
import importlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parent.parent
_PR_SET_CHILD_SUBREAPER = 36
_LONGEST_S = 240
_LIBRARIES = ("numpy.random", "ml_dtypes", "onnx", "onnxruntime", "filelock", "platformdirs")
_LIBRARIES += ("rich.console", "dateutil.parser", "jinja2", "tensorrt_rtx")
_LIBRARIES += ("numpy.ma", "rich.ansi", "encodings.cp437")  # which the others import late


@functools.cache
def _server():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, "-m", __name__], cwd=ROOT, env=environment, **pipes)
    atexit.register(server.communicate)
    return server


def run(arguments, folder, environment):
    """The exit code, stdout and stderr, and whether it left a process behind.

    The arguments are the command's, or `-c` and a program.
    """
    server = _server()
    print(json.dumps([arguments, str(folder), environment]), file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())


def _fork(work, *descriptors, keep=()):
    """A child that has these as its stdin, stdout and stderr, and no other file but `keep`."""
    if pid := os.fork():
        return pid
    code = 1
    try:
        for number, descriptor in enumerate(descriptors):
            os.dup2(descriptor, number)
        for low, high in itertools.pairwise([2, *sorted(keep), 1024]):
            os.closerange(low + 1, high)
        work()
        code = 0
    except SystemExit as ending:
        code = ending.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(code)


class _ForkedWorker:
    """As much of Popen as a worker's parent uses."""

    returncode = None

    def __init__(self, stderr, descriptors, for_gpu, variables):
        (their_in, our_in), (our_out, their_out) = os.pipe(), os.pipe()
        self.pid = _fork(
            functools.partial(self._work, for_gpu, variables), their_in, their_out, stderr.fileno(), keep=descriptors
        )
        os.close(their_in)
        os.close(their_out)
        self.stdin, self.stdout = os.fdopen(our_in, "wb"), os.fdopen(our_out, "rb")

    @staticmethod
    def _work(for_gpu, variables):
        os.environ.update(variables)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        importlib.import_module("trtbench.worker.main").main(for_gpu)

    def wait(self, timeout):
        deadline = time.monotonic() + timeout
        while self.returncode is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self.returncode = os.waitstatus_to_exitcode(status)
            elif time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("worker", timeout)
            time.sleep(0.001)
        return self.returncode

    def kill(self):
        if self.returncode is None:
            os.kill(self.pid, signal.SIGKILL)


def _command(arguments, folder, environment):
    signal.alarm(_LONGEST_S)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = environment["PYTHONPATH"].split(os.pathsep)
    tempfile.tempdir, sys.argv = None, ["trtbench", *arguments]
    importlib.import_module("trtbench.measure.processes.interpreter").spawn = _ForkedWorker
    if arguments[:1] == ["-c"]:
        exec(arguments[1], {"__name__": "__main__"})
    else:
        importlib.import_module("trtbench.cli.main").main()


def _warm_up():
    # The stand-in reads its settings as it is imported, so what needs CUDA is made to fail here.
    sys.modules["cuda.bindings"] = sys.modules["pynvml"] = None  # which PyTorch would import
    files = (path.relative_to(ROOT) for path in ROOT.glob("trtbench/**/[a-z]*.py"))
    for name in (*_LIBRARIES, *(".".join(path.with_suffix("").parts) for path in files)):
        with suppress(Exception):
            importlib.import_module(name)
    for name in [name for name in sys.modules if name.partition(".")[0] in ("cuda", "pynvml")]:
        del sys.modules[name]
    _fill_caches()
    gc.freeze()


def _fill_caches():
    """Do what each command or worker would do once, with the same result every time."""
    import onnx
    import onnxruntime

    from tests.small_models import affine
    from trtbench.build import recipe

    recipe._own_code()
    model = onnx.shape_inference.infer_shapes(affine().model())  # which registers the operators
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a fork would lose any other thread
    onnxruntime.InferenceSession(model.SerializeToString(), options)


def _serve():
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # a worker that is left becomes our child
    _warm_up()
    with open(os.dup(0)) as requests, open(os.devnull) as nothing:
        for line in requests:
            with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
                files = (nothing.fileno(), out.fileno(), err.fileno())
                pid = _fork(functools.partial(_command, *json.loads(line)), *files)
                code, left = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), False
                with suppress(ChildProcessError):
                    while os.wait():
                        left = True
                out.seek(0)
                err.seek(0)
                print(json.dumps([code, out.read(), err.read(), left]), flush=True)


if __name__ == "__main__":
    _serve()
