"""`fivesight serve`, and the command that lets it use CUDA."""

import subprocess
import sys
from typing import Annotated

import typer

from app.cli.terminal import DeviceFlag, load_settings, out

commands = typer.Typer()


@commands.command()
def serve(
    host: Annotated[str | None, typer.Option(help="By default, 127.0.0.1. Others need the key.")] = None,
    port: Annotated[int | None, typer.Option(help="By default, 8000.")] = None,
    workers: Annotated[int | None, typer.Option(help="By default, one for each core, if memory allows.")] = None,
    device: DeviceFlag = None,
) -> None:
    """Start the service."""
    from app.server.processes import run_server

    settings = load_settings(host=host, port=port, workers=workers, device=device)
    run_server("app.main:create_server_app", settings)


@commands.command()
def install_cuda() -> None:
    """Replace onnxruntime with its CUDA build, and add CUDA's libraries (about 2 GB)."""
    pip = [sys.executable, "-m", "pip"]
    requirement = "onnxruntime-gpu[cuda,cudnn]>=1.32"
    # The two wheels own the same files. Fetching comes first, so that a failed download breaks nothing.
    for step in (
        ["install", requirement],
        ["uninstall", "-y", "onnxruntime"],
        ["install", "--force-reinstall", "--no-deps", requirement],
    ):
        if status := subprocess.call([*pip, *step]):
            raise typer.Exit(status)
    out.print("Done. `fivesight models --device cuda` checks it. Run this command again after each upgrade.")
