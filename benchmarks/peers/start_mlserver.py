"""Runs MLServer's CLI without its workers' signal setup, which fails on Python 3.14. The workers import this too."""

from mlserver.cli import main
from mlserver.parallel.worker import Worker

Worker._ignore_signals = lambda self: None

if __name__ == "__main__":
    main()
