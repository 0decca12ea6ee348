import json

import pytest
from PIL import Image, ImageOps

from capdet_d2 import cli

from bench import commands, timing, yardsticks


@pytest.fixture
def benchmark(tool, lay_out, quick_settings, monkeypatch, capsys, tmp_path):
    """Runs the commands in this process. Each is said to take 6 seconds, and each yardstick 2 a photo."""

    def in_process(script, *arguments, cache=None):
        if script != "-c" and "--help" not in arguments:
            cli.main(list(map(str, arguments)))
        return timing.Cost(6.0, 1.0)

    for module in (timing, commands):
        monkeypatch.setattr(module, "python", in_process)
    monkeypatch.setattr(commands, "STARTS", 1)
    for name in ("stock_training_seconds", "owl_vit_seconds"):
        monkeypatch.setattr(yardsticks, name, lambda *_: 2.0)

    def run(*options):
        folder = lay_out(tmp_path / "scenes")
        # Evaluation leaves out the photos that trained, so these must be others.
        for photo in (folder / "val").iterdir():
            ImageOps.invert(Image.open(photo)).save(photo)
        tool("benchmark.py", "--data", tmp_path, "--datasets", "scenes", "--json", *options, "--set", *quick_settings)
        return json.loads(capsys.readouterr().out.splitlines()[-1])["scenes"]

    return run


@pytest.mark.parametrize("option", ["--training-only", "--human-boxes"])
def test_figures_are_given_beside_the_yardsticks(benchmark, option):
    figures = benchmark(option)
    assert figures["training"]["stock_epochs"] == 6 / (2 * 12)
    assert figures["prediction"]["command"]["times_owl_vit"] == pytest.approx(2 * 4 / 6, rel=1e-3)
    assert {"ap50", "ap", "f1"} <= set(figures["accuracy"])
    assert ("pseudo_boxes" in figures) == (option != "--human-boxes")
