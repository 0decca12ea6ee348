import json
import re
from pathlib import Path

import pytest
import torch
import transformers

from capdet_d2 import CapdetError
from capdet_d2.maps.word_vectors import word_vectors

DOCS = Path(__file__).parents[2] / "docs"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def test_the_documented_parts_train_and_predict(tiny_config, train_and_predict):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "extending.md").read_text(), re.DOTALL)
    (module,) = (block for block in blocks if "REGISTRY.register" in block)
    exec(module, {})
    parts = {"MAPS.NAME": "MeanPatchMaps", "BOXES.PROPOSALS": "half_windows", "BOXES.CRITERION": "above_average"}
    cfg = tiny_config("default", *(item for key, name in parts.items() for item in (f"CAPDET.{key}", name)))
    cfg.CAPDET.TRAIN.ROUNDS = 1
    train_and_predict(cfg)
    used = json.loads((Path(cfg.OUTPUT_DIR) / "pseudo_boxes.json").read_text())
    halves = {image["id"]: [image["width"] / 2, image["height"] / 2] for image in used["images"]}
    assert used["annotations"] and all(box["bbox"][2:] == halves[box["image_id"]] for box in used["annotations"])


def test_a_text_model_puts_related_words_together():
    vectors = word_vectors(MINILM, ["dog", "puppy", "car", "truck", "banana", "mango"], 4)
    assert vectors.shape == (6, 4)
    assert torch.cdist(vectors, vectors).fill_diagonal_(torch.inf).argmin(1).tolist() == [1, 0, 3, 2, 5, 4]


def test_an_image_and_text_model_lends_its_text_tower(tmp_path):
    torch.manual_seed(0)
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.SiglipModel(transformers.SiglipConfig(text_config=small, vision_config=small)).save_pretrained(
        tmp_path
    )
    transformers.AutoTokenizer.from_pretrained(MINILM).save_pretrained(tmp_path)
    vectors = word_vectors(str(tmp_path), ["dog", "car", "dog", "a long red truck"], 2)
    torch.testing.assert_close(vectors[0], vectors[2], atol=1e-3, rtol=0)
    assert torch.dist(vectors[0], vectors[1]) > 0.01


def test_an_image_model_is_no_source_of_word_vectors(tiny_config):
    with pytest.raises(CapdetError, match="not a text model"):
        word_vectors(tiny_config().CAPDET.ENCODER.NAME, ["dog"], 2)
