"""What needs processes of its own: kills, several machines and the tools."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from capdet_d2 import prepare, text, train
from capdet_d2.config_files import dump_config
from capdet_d2.outputs.training_boxes import read_training_boxes
from capdet_d2.storage.run_folder import RunFolder

TRAIN_NET = Path(__file__).parents[2] / "tools/train_net.py"
CAPDET = shutil.which("capdet", path=Path(sys.executable).parent)

# Trains once for each `pattern:count`, in a forked child that is killed just before that file would appear.
KILLER = """
import os, pathlib, signal, sys
from transformers import AutoModel, Dinov2Model
from capdet_d2 import train
from capdet_d2.config_files import load_config

def train_until(pattern, left):
    replace = pathlib.Path.replace
    def replace_or_die(partial, path):
        nonlocal left
        left -= pattern in str(path)
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)
        replace(partial, path)
        print(path, flush=True)
    pathlib.Path.replace = replace_or_die
    train(load_config(sys.argv[1]))

for point in sys.argv[2:]:
    if not os.fork():
        train_until(point.split(":")[0], int(point.split(":")[1]))
        os._exit(0)
    print("exit", os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""

# One of torchrun's processes. Prints how many process groups, and so their threads, its exit would find alive.
LEFT_RUNNING = """
import sys, weakref
from torch import distributed
from capdet_d2 import train
from capdet_d2.config_files import load_config
from capdet_d2.engine.launch import launch

groups = []

def main(cfg):
    groups.append(weakref.ref(distributed.group.WORLD))
    train(cfg)

launch(main, (load_config(sys.argv[1]),), device="cpu")
print(f"{sum(group() is not None for group in groups)} of {len(groups)} alive", flush=True)
"""


@pytest.fixture
def config_file(tiny_config, val_scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("CAPDET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    cfg = tiny_config("default", "SOLVER.CHECKPOINT_PERIOD", 2, "SOLVER.MAX_ITER", 6, "MODEL.DEVICE", "cpu")
    cfg.CAPDET.TRAIN.FIRST_PHOTOS, cfg.CAPDET.TRAIN.FIRST_PER_CLASS = 12, 0  # An early detector labels the others.
    boxes = {"images": str(val_scenes / "images"), "boxes": str(val_scenes / "instances.json")}
    cfg.CAPDET.DATASETS.append({"name": "truth", **boxes})
    cfg.DATASETS.TEST = ("truth",)
    (tmp_path / "config.yaml").write_text(dump_config(cfg))
    return tmp_path / "config.yaml"


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300)


def test_training_killed_in_each_stage_resumes_and_redoes_nothing(config_file, tmp_path):
    points = ["/mentions/:1", "/features/:9", "/maps/:1", "/pseudo-boxes/:9", "/relabelling/:5", "last_checkpoint:2"]
    result = python("-c", KILLER, config_file, *points, "model.safetensors:1", "never:1")
    lines = result.stdout.splitlines()
    assert [line for line in lines if line.startswith("exit")] == ["exit -9"] * 7 + ["exit 0"], result.stderr
    entries = [line for line in lines if "/cache/" in line and line.endswith(".safetensors")]
    assert len(entries) == len(set(entries)) > 2 * 24
    run = RunFolder(tmp_path / "run")
    assert run.info().finished
    starts = [
        line.split()[-1] for line in (run.path / "log.txt").read_text().splitlines() if "Starting training" in line
    ]
    assert starts == ["0", "0", "2", "6"]  # The early detector is trained once.
    assert not list(run.path.glob(".partial*"))


def test_a_full_disk_gets_one_message_and_the_run_resumes(config_file, tmp_path, monkeypatch):
    from capdet_d2.cli import faults_explained
    from capdet_d2.config_files import load_config

    def write_half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"cache.*: No space"), faults_explained():
        patch.setattr(Path, "write_bytes", write_half)
        train(load_config(config_file))
    assert not list((tmp_path / "cache").rglob("*.safetensors"))
    assert train(load_config(config_file)).info().finished


def test_train_net_trains_logs_and_evaluates(config_file, tmp_path):
    trained = python(TRAIN_NET, "--config-file", config_file)
    assert trained.returncode == 0, trained.stderr
    assert "Traceback" not in trained.stdout + trained.stderr
    run = (tmp_path / "run").rename(tmp_path / "moved")
    assert list(run.glob("events.out.tfevents.*"))
    assert "loss_mil" in json.loads((run / "metrics.json").read_text().splitlines()[0])
    again = python(TRAIN_NET, "--config-file", config_file, "--eval-only", "MODEL.WEIGHTS", run / "model_final.pth")
    scores = [
        [line.split("copypaste:")[1] for line in r.stdout.splitlines() if "copypaste" in line] for r in (trained, again)
    ]
    assert scores[0] == scores[1] != []


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def machines(config_file, tmp_path, *settings):
    """Two machines on loopback, which share no disk."""
    url = f"tcp://127.0.0.1:{free_port()}"
    command = [sys.executable, TRAIN_NET, "--config-file", config_file, "--num-machines", "2", "--dist-url", url]
    return [
        subprocess.Popen(
            [*command, "--machine-rank", str(rank), "OUTPUT_DIR", tmp_path / f"run{rank}", *settings],
            env=os.environ | {"CAPDET_CACHE": str(tmp_path / f"cache{rank}"), "GLOO_SOCKET_IFNAME": "lo"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        for rank in range(2)
    ]


def test_two_machines_share_every_stage_and_resume_after_one_dies(config_file, tmp_path):
    from capdet_d2.config_files import load_config

    first, second = machines(config_file, tmp_path, "SOLVER.MAX_ITER", "60")
    while not (tmp_path / "run0/last_checkpoint").exists():
        with pytest.raises(subprocess.TimeoutExpired):
            first.communicate(timeout=0.05)
    os.killpg(second.pid, signal.SIGKILL)
    assert "Traceback" not in first.communicate(timeout=120)[0]
    assert first.returncode != 0
    second.communicate()
    for rank in range(2):
        for stage in ("pseudo-boxes", "relabelling"):
            assert len(list((tmp_path / f"cache{rank}" / stage).rglob("*.safetensors"))) == 6

    for process in machines(config_file, tmp_path, "SOLVER.MAX_ITER", "60"):
        output = process.communicate(timeout=300)[0]
        assert process.returncode == 0, output
    run = RunFolder(tmp_path / "run0")
    assert (run.path / "log.txt").read_text().count("Starting training from iteration 0") == 2  # Once a round.
    named = prepare(load_config(config_file)).labelled.mentions.strength == text.NAMED
    for photo, flags in zip(read_training_boxes(run), named, strict=True):
        assert {*flags.nonzero()[0], *(box.label for box in photo.boxes)} <= set(photo.labels)
        assert photo.boxes or not flags.any()


def test_under_torchrun_no_thread_of_the_group_is_left_to_abort_the_exit(config_file, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (tmp_path / "job.py").write_text(LEFT_RUNNING)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    result = python(*torchrun, f"--master-port={free_port()}", tmp_path / "job.py", config_file)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("0 of 1 alive") == 2, result.stdout
    assert RunFolder(tmp_path / "run").info().finished


def test_help_and_check_load_no_heavy_library(val_scenes):
    flags = ["--images", val_scenes / "images", "--captions", val_scenes / "captions.json"]
    for arguments in (["--help"], ["check", *flags]):
        result = python("-X", "importtime", CAPDET, *arguments)
        imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
        assert result.returncode == 0
        assert "capdet_d2.cli" in imported
        assert not imported & {"torch", "detectron2", "pyarrow"}


def test_a_script_named_like_the_command_gets_the_parts(tmp_path):
    (tmp_path / "capdet.py").write_text(
        "import capdet_d2\nfrom detectron2.modeling import ROI_HEADS_REGISTRY as heads\n"
        "print('FactorizedROIHeads' in heads)"
    )
    assert python(tmp_path / "capdet.py").stdout == "True\n"


@pytest.mark.parametrize(
    "code", ["from capdet_d2 import Detector", f"import runpy; runpy.run_path({CAPDET!r}, run_name='__main__')"]
)
def test_without_detectron2_the_message_says_how_to_get_it(code):
    hidden = "import sys; sys.modules['detectron2'] = None; "
    result = python("-c", hidden + code, "train", "--images", "a", "--output", "b")
    assert result.returncode == 1
    assert "conda install -c conda-forge detectron2" in result.stderr
