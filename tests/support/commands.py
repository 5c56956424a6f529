"""Runs the project's commands."""

import contextlib
import io
import os
import subprocess
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from unittest import mock

from tests.support.fork_server import ForkedCommand
from tests.support.processes import BIN, build_environment
from training.__main__ import main as run_training_main


def run_command(
    home: Path, command: str, *arguments: object, check: bool = True, **settings: object
) -> subprocess.CompletedProcess[str]:
    """Run `command` with `home` and `settings`. Assert no traceback and, with `check`, exit status 0.

    To save the imports, `fivesight` runs as a `ForkedCommand`, and `fivesight-train` in this process. A test of
    start-up, or of a variable that is read then, must run the executable in `BIN` instead.
    """
    run = {"fivesight": _run_in_fork, "fivesight-train": _run_training_in_process}[command]
    result = run(arguments, build_environment(home, **settings))
    assert "Traceback" not in result.stderr, result.stderr
    assert not check or result.returncode == 0, result.stderr
    return result


def run_uv(*arguments):
    return subprocess.run(
        [BIN / "uv", *map(str, arguments), "--quiet", "--no-python-downloads"], check=True, stdout=subprocess.PIPE
    )


@contextlib.contextmanager
def capture_output(environment: Mapping[str, str]) -> Iterator[tuple[io.StringIO, io.StringIO]]:
    """Replace `os.environ` with `environment`, and yield the buffers that replace `sys.stdout` and `sys.stderr`.

    As in a new interpreter, a warning is no error.
    """
    with (
        warnings.catch_warnings(action="default"),
        mock.patch.dict(os.environ, environment, clear=True),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        yield stdout, stderr


def _run_in_fork(arguments: Sequence[object], environment: dict[str, str]) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as directory:
        output_paths = Path(directory, "stdout"), Path(directory, "stderr")
        process = ForkedCommand(arguments, environment, *output_paths)
        try:
            returncode = process.wait()
        finally:
            process.kill()
        stdout, stderr = (path.read_text(errors="surrogateescape") for path in output_paths)
    return subprocess.CompletedProcess(process.args, returncode, stdout, stderr)


def _run_training_in_process(
    arguments: Sequence[object], environment: dict[str, str]
) -> subprocess.CompletedProcess[str]:
    del environment["HF_HUB_OFFLINE"]  # training needs MobileNet's weights
    argv = ["fivesight-train", *map(str, arguments)]
    returncode = 0
    with mock.patch("sys.argv", argv), capture_output(environment) as (stdout, stderr):
        try:
            run_training_main()
        except SystemExit as exit_error:
            returncode = exit_error.code
    if isinstance(returncode, str):  # the interpreter prints such a code, and exits with status 1
        print(returncode, file=stderr)
        returncode = 1
    return subprocess.CompletedProcess(argv, returncode, stdout.getvalue(), stderr.getvalue())
