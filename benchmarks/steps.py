"""Runs a long benchmark as named steps, and caches their results so that an interrupted run can resume."""

import argparse
import fnmatch
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

Steps = dict[str, Callable[[], Any]]


def run_steps(steps: Mapping[str, Callable[[], Any]]) -> dict[str, Any] | None:
    """Run the `steps` that the command line selects. Return every result by name, or None if one is still missing."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--keep", type=Path, help="A directory that caches results. A cached step is not run again.")
    parser.add_argument("only", nargs="?", default="*", help=f"A glob pattern that selects from {', '.join(steps)}.")
    arguments = parser.parse_args()
    results = {}
    for name, run_step in steps.items():
        cache_path = arguments.keep and arguments.keep / f"{name}.json"
        if cache_path and cache_path.exists():
            results[name] = json.loads(cache_path.read_text())
        elif fnmatch.fnmatch(name, arguments.only):
            results[name] = run_step()
            if cache_path:
                cache_path.parent.mkdir(parents=True, exist_ok=True)
                cache_path.write_text(json.dumps(results[name]))
    return results if len(results) == len(steps) else None
