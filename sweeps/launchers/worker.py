"""A worker process. It imports little at first, so that it dies with its parent from the start."""

import gc
import multiprocessing
import os
import signal
import threading
from contextlib import suppress
from multiprocessing.connection import Connection


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def serve(connection: Connection, device: str, threads: int) -> None:
    """Receive a Setting, then jobs; answer each job with its Outcome."""
    threading.Thread(target=_die_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C, and ends us.
    for library in ("OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = str(threads)
    from sweeps.jobs import Workbench

    with suppress(EOFError, ConnectionError):
        workbench = Workbench(connection.recv(), device)
        connection.send(workbench.perform(connection.recv()))
        gc.collect()
        gc.freeze()  # All imports are done, and the collector need not walk them again.
        while True:
            connection.send(workbench.perform(connection.recv()))
