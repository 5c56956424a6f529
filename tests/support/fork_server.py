"""Runs the `fivesight` command in a child of multiprocessing's fork server, which has the application loaded already.

A new interpreter spends seconds on imports and graph optimization, and the tests start hundreds of them.
"""

import multiprocessing
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["__main__", "tests.support.preload"])


class ForkedCommand:
    """`fivesight` with `arguments`, in a new session. It has the methods of `subprocess.Popen` that tests use.

    Its output is appended to the files `stdout_path` and `stderr_path`. Of `environment`, the variables that the
    interpreter or a library reads on start-up, such as PYTHONIOENCODING, have no effect.
    """

    def __init__(
        self, arguments: Sequence[object], environment: Mapping[str, str], stdout_path: Path, stderr_path: Path
    ) -> None:
        self.args = ["fivesight", *map(str, arguments)]
        stdout_path.touch()
        stderr_path.touch()
        self._process = _CONTEXT.Process(target=_run_main, args=(self.args, environment, stdout_path, stderr_path))
        self._process.start()
        assert self._process.pid
        self.pid = self._process.pid

    @property
    def returncode(self) -> int | None:
        return self._process.exitcode

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        return self.returncode

    def send_signal(self, signal_number: int) -> None:
        if self.returncode is None:
            os.kill(self.pid, signal_number)

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()


def _run_main(argv: list[str], environment: Mapping[str, str], stdout_path: Path, stderr_path: Path) -> None:
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    for stream, path in ((sys.stdout, stdout_path), (sys.stderr, stderr_path)):
        with path.open("ab") as file:
            os.dup2(file.fileno(), stream.fileno())
    sys.argv = argv

    from app.cli import main  # its consoles inspect the streams on import

    main()
