import os
import threading


class ProcessLock:
    """A lock that is free in the child of a fork, even if another thread of the parent held it."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *error: object) -> None:
        self._by_process[os.getpid()].release()
