"""The `trtbench` process: its locale, its signals and its first worker."""

import contextlib
import gc
import os
import signal
import sys

_NEED_A_WORKER = ("run", "suite", "inspect")


def _leave_ascii() -> None:
    """Restart in UTF-8 mode. In ASCII, names from files would never equal those typed."""
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        variables = {"PYTHONIOENCODING": "ascii", **os.environ, "PYTHONUTF8": "1"}
        os.execve(sys.executable, sys.orig_argv, variables)


def _end_on_signals() -> None:
    """Treat as Ctrl-C both SIGTERM, by which CI cancels, and a dropped connection's SIGHUP."""
    terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]

    def hang_up(*_: object) -> None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the shell sends it again
        for descriptor in terminals:  # writing to them would now fail, before the files are saved
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, hang_up)


def main() -> None:
    gc.set_threshold(50_000)  # or collections take a tenth of the time of the imports
    _leave_ascii()
    if sys.stderr is None:  # it was closed, and print would take stdout in its place
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError):  # names stay printable in an ASCII locale
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    _end_on_signals()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or NumPy starts a busy thread on each core
    arguments = sys.argv[1:] or ["--help"]  # a shell that asks for completions passes none
    with contextlib.ExitStack() as stack:
        if arguments[0] in _NEED_A_WORKER and {"-h", "--help", "--help-all"}.isdisjoint(arguments):
            from trtbench.measure.processes.interpreter import head_start

            # On the CPU the driver would be counted in the worker's memory.
            has_provider = any("--provider" in word for word in arguments)
            for_gpu = arguments[0] == "run" and not has_provider
            stack.enter_context(head_start(for_gpu))
        from .app import dispatch

        stack.callback(gc.freeze)  # which spares the interpreter's exit a last collection
        dispatch(arguments)
