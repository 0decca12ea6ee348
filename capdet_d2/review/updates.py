"""Runs `capdet update` for the page. It has a process of its own, so the page stays quick and outlives its failure."""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from threading import Lock, Thread
from typing import Any

from capdet_d2.errors import CapdetError


class Updates:
    """`status` has "state" (idle, running, updated, unchanged, undone or failed), and the progress or the error."""

    def __init__(self, run: Path, images: Path | None = None) -> None:
        self._command = [sys.executable, "-P", "-m", "capdet_d2.cli", "update", str(run.absolute())]
        self._moved = ["--images", str(images.absolute())] if images else []
        self._lock = Lock()
        self.status: dict[str, Any] = {"state": "idle"}

    def start(self, undo: bool) -> None:
        with self._lock:
            if self.status["state"] == "running":
                raise CapdetError("An update is running already.")
            self.status = {"state": "running", "stage": "undoing" if undo else "starting", "done": 0, "total": None}
        Thread(target=self._run, args=[undo], daemon=True).start()

    def _run(self, undo: bool) -> None:
        try:
            last = self._follow([*self._command, *(["--undo"] if undo else ["--json", *self._moved])])
            self.status = {"state": "undone" if undo else "updated" if last.get("changes") else "unchanged"}
        except (CapdetError, OSError) as error:
            self.status = {"state": "failed", "error": str(error)}

    def _follow(self, command: list[str]) -> dict[str, Any]:
        """Returns its last line of JSON."""
        last: dict[str, Any] = {}
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log) as process:
                for line in process.stdout or ():
                    with suppress(ValueError, KeyError, TypeError):
                        last = json.loads(line)
                        self.status = self.status | {key: last[key] for key in ("stage", "done", "total")}
            if process.returncode:
                log.seek(0)
                _, is_explained, message = (text := log.read()).rpartition("capdet: ")
                unexplained = f"The update ended with code {process.returncode}.\n{text[-1500:]}"
                raise CapdetError((message if is_explained else unexplained).strip())
        return last
