"""What ./run and pip would do to a machine."""

import asyncio
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

ROOT = Path(__file__).parents[1]


def test_pip_installs_no_opencv_and_moves_nothing_that_detectron2_was_compiled_for(monkeypatch):
    monkeypatch.setattr("setuptools.setup", setup := MagicMock())
    runpy.run_path(ROOT / "setup.py")
    required = setup.call_args.kwargs["install_requires"]
    assert [name for name in required if name.startswith(("torch", "numpy", "opencv"))] == ["torch", "torchvision"]


def test_run_names_the_python_that_it_needs(tmp_path, monkeypatch):
    (tmp_path / "tools").mkdir()
    for name in ("run", "environment.yml", "setup.py", "tools/make_env.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    script = runpy.run_path(tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"Python 3\.13 or later"):
        patch.setattr(sys, "version_info", (3, 12, 1))
        script["make_environment"]()


@pytest.mark.parametrize(("solvable", "chosen"), [(("cpu", "cuda"), "cuda"), (("cpu",), "cpu")])
def test_a_gpu_that_no_cuda_build_fits_gets_the_cpu_build(monkeypatch, solvable, chosen):
    async def solve(channels, wanted, virtual_packages):
        if not any(kind in wanted[-1] for kind in solvable):
            raise LookupError
        return wanted

    gpu = MagicMock()
    gpu.into_generic().name.normalized = "__cuda"
    rattler = SimpleNamespace(solve=solve, VirtualPackage=SimpleNamespace(detect=lambda: [gpu]))
    monkeypatch.setitem(sys.modules, "rattler", rattler)
    monkeypatch.setitem(sys.modules, "rattler.exceptions", SimpleNamespace(SolverError=LookupError))
    script = runpy.run_path(ROOT / "tools/make_env.py")
    assert asyncio.run(script["solve"]({"channels": [], "dependencies": []})) == [f"detectron2 * {chosen}*"]
