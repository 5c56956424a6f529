import os
import subprocess
import sys

import pytest

from app.runtime.parallel import map_ordered

# In a new process, since forking is unsafe once pytest has started threads.
COUNT_CHILDREN = """
import multiprocessing
from app.runtime import parallel
parallel.cpu_count = lambda: 8
results = parallel.map_ordered(abs, [-1, -2], "fork")
print(len(multiprocessing.active_children()), *results)
"""


def test_single_item_is_processed_without_forking():
    assert list(map_ordered(lambda _: os.getpid(), ["item"], "fork")) == [os.getpid()]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_no_more_workers_are_forked_than_there_are_items():
    assert subprocess.check_output([sys.executable, "-c", COUNT_CHILDREN], text=True).split() == ["2", "1", "2"]
