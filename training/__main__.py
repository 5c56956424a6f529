"""The entry point of `fivesight-train`. It is installed without the `train` extra too, so it checks for that first."""

import importlib.util
import sys

_REQUIRED_MODULES = ("torch", "timm", "sklearn", "skimage", "onnxscript", "matplotlib", "pooch", "jinja2")


def main() -> None:
    missing = [name for name in _REQUIRED_MODULES if importlib.util.find_spec(name) is None]
    if missing:
        sys.exit(
            f"Training needs more packages ({', '.join(missing)}). In a clone of Fivesight, run:\n\n"
            '    pip install ".[train]"\n\n'
            "With no NVIDIA GPU, save 5 GB by running this first:\n\n"
            "    pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu"
        )
    from app.cli.terminal import run_command
    from training.cli import cli

    run_command(cli)


if __name__ == "__main__":
    main()
