"""A worker process. It is run as a file, so it needs nothing of the script that started it."""

import gc
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection


def _die_with_parent() -> None:
    """Exit as soon as the parent process ends, which closes our standard input."""
    os.read(0, 1)  # The parent holds the other end, and writes nothing.
    os._exit(1)


def _serve(connection: Connection) -> None:
    """Receive the import path, then the context and device, and then jobs.

    The context has the settings that all jobs of the sweep share, and a job is one run to train.
    While a job runs, send the fraction of it that is done. At its end, send its result.
    """

    def send_progress(share: float) -> None:
        with suppress(ConnectionError):  # Stopping the sweep must not fail the run.
            connection.send(share)

    threading.Thread(target=_die_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C, and ends us.
    with suppress(EOFError, ConnectionError):
        sys.path[:] = connection.recv()
        from sweeps.jobs import JobRunner

        context, device = connection.recv()
        runner = JobRunner(context, device, send_progress)
        connection.send(runner.run_job(connection.recv()))
        gc.collect()
        gc.freeze()  # All imports are done, and the collector need not walk them again.
        while True:
            connection.send(runner.run_job(connection.recv()))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))  # The argument is the connection's file descriptor.
