"""Read a request, have the service answer it, and write the answer."""

import contextlib
import json
import os
import threading
import traceback
from collections.abc import Callable
from typing import IO, Any, NoReturn

from trtbench import codec
from trtbench.errors import MachineError, TrtbenchError
from trtbench.spec.problem import Problem
from trtbench.spec.protocol import REQUESTS, Message
from trtbench.spec.warnings import notice

from .service import Service


def answer_all(answers: IO[bytes], start_afresh: Callable[[], NoReturn]) -> None:
    lock = threading.Lock()  # TensorRT logs from its own threads

    def send(message: Message) -> None:
        line = json.dumps(codec.encode(message)).encode() + b"\n"
        with lock:
            answers.write(line)
            answers.flush()

    service = Service(
        emit=lambda line: send(Message(log=line)),
        warn=lambda code, message, flag=None: send(Message(notice=notice(code, message, flag))),
        announce=lambda in_use: send(Message(in_use=in_use)),
        waiting=lambda why: send(Message(waiting=why)),
        start_afresh=start_afresh,
    )
    with contextlib.suppress(BrokenPipeError), open(0, "rb", closefd=False) as requests:
        for line in requests:
            send(_answer(service, **json.loads(line)))


def _answer(service: Service, request: str, arguments: dict[str, Any]) -> Message:
    try:
        return Message(value=service.answer(codec.decode(REQUESTS[request], arguments)))
    except TrtbenchError as error:
        failure = error
    except MemoryError:
        failure = MachineError("The host is out of memory.", "Try a smaller batch.")
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        failure = MachineError(
            f"Unexpected {type(error).__name__} at {os.path.basename(place.filename)} line {place.lineno}: {error}",
            "This may be a bug in trtbench. Please report it, with what `trtbench doctor` prints.",
        )
        failure.unexplained = True
    return Message(problem=Problem.of(failure))
