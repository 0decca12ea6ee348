"""Wall time and peak memory of a call or a whole process."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from capdet_d2.errors import CapdetError


class Cost(NamedTuple):
    seconds: float
    peak_gb: float


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def python(*arguments: object, cache: Path | None = None, threads: int = 0) -> Cost:
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | ({"CAPDET_CACHE": str(cache)} if cache else {})
    environment |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        # A child's ru_maxrss starts from its parent's size, so the kernel's own mark is read instead.
        status, peak_kb = Path(f"/proc/{process.pid}/status"), 0
        while process.poll() is None:
            marks = [line.split()[1] for line in status.read_text().splitlines() if line.startswith("VmHWM")]
            peak_kb = max([peak_kb, *map(int, marks)])
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            raise CapdetError(f"{' '.join(command)} failed:\n{log.read()[-2000:]}")
    return Cost(seconds, peak_kb * 1024 / 1e9)


def capdet(*arguments: object, cache: Path | None = None) -> Cost:
    return python(Path(sys.executable).with_name("capdet"), *arguments, cache=cache)
