from itertools import product

import cv2
import pytest
import torch
from torch.testing import assert_close

from capdet_d2.maps.triplet import RegionWordModel, resampling_matrix, retrieval_accuracy, semi_hard_triplet_loss


@pytest.fixture
def model():
    torch.manual_seed(0)
    model = RegionWordModel(6, torch.randn(9, 4))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    return model


def cosine(model, region, word):
    projected = model.region_embedding.weight @ region + model.region_embedding.bias
    return projected.dot(word) / (projected.norm() * word.norm())


def linear_score(layer, vector):
    return layer.weight[0].dot(vector) + layer.bias[0]


def importance(layer, vectors):
    powers = [linear_score(layer, vector).exp() for vector in vectors]
    return [power / sum(powers) for power in powers]


def test_equations_1_to_4_against_every_region_word_pair(model):
    region_mask = torch.arange(5) < torch.tensor([[5], [2], [1]])
    word_mask = torch.arange(4) < torch.tensor([[1], [4], [3], [2]])
    regions = torch.randn(3, 5, 6).masked_fill(~region_mask[..., None], torch.nan)
    word_ids = torch.randint(9, (4, 4)).masked_fill(~word_mask, -1)
    expected = torch.zeros(3, 4)
    for photo, caption in product(range(3), range(4)):
        real = regions[photo, region_mask[photo]]
        words = model.word_embedding.weight[word_ids[caption, word_mask[caption]]]
        region_weights, word_weights = importance(model.region_scorer, real), importance(model.word_scorer, words)
        for i, j in product(range(len(real)), range(len(words))):
            expected[photo, caption] += region_weights[i] * word_weights[j] * cosine(model, real[i], words[j])
    assert_close(model(regions, region_mask, word_ids, word_mask), expected)


def test_all_padding_scores_zero_with_finite_gradients(model):
    mask = torch.tensor([[True, True], [False, False]])
    similarity = model(torch.randn(2, 2, 6), mask, torch.ones(2, 2, dtype=torch.long), mask)
    assert similarity.flatten()[1:].tolist() == [0, 0, 0]
    semi_hard_triplet_loss(similarity, 2.0).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("seed", range(10))
def test_equation_5_and_accuracy_against_loops(seed):
    torch.manual_seed(seed)
    similarity, captions = torch.rand(6, 6), torch.randperm(6) % 4
    losses, right = [], 0
    for i, row in enumerate(similarity.tolist()):
        negatives = [value for j, value in enumerate(row) if captions[j] != captions[i]]
        negative = max((value for value in negatives if value < row[i]), default=min(negatives))
        losses.append(max(0, negative - row[i] + 0.1))
        right += row[i] > max(negatives)
    same = captions[:, None] == captions
    assert semi_hard_triplet_loss(similarity, 0.1, same).item() == pytest.approx(sum(losses) / 6, abs=1e-6)
    assert retrieval_accuracy(similarity, same).item() == pytest.approx(right / 6)


@pytest.mark.parametrize("size", [0, 1, 3])
def test_a_batch_without_negatives_has_no_loss(size):
    similarity = torch.rand(size, size, requires_grad=True)
    loss = semi_hard_triplet_loss(similarity, 0.1, torch.ones(size, size, dtype=torch.bool))
    loss.backward()
    assert loss == 0 and not similarity.grad.any()


@pytest.mark.parametrize("value", [0.5, torch.nan])
def test_a_collapsed_model_retrieves_nothing(value):
    assert retrieval_accuracy(torch.full((3, 3), value)) == 0


def test_equation_6_cell_by_cell(model):
    features, phrases = torch.randn(2, 6, 3, 4), [[2], [1, 7]]
    maps = model.activation(features, phrases)
    assert maps.shape == (2, 2, 3, 4)
    for photo, index, y, x in product(*map(range, maps.shape)):
        word = sum(model.word_embedding.weight[i] for i in phrases[index]) / len(phrases[index])
        region = features[photo, :, y, x]
        assert_close(maps[photo, index, y, x], cosine(model, region, word) * linear_score(model.region_scorer, region))
    assert model.activation(features, []).shape == (2, 0, 3, 4)
    with pytest.raises(ValueError, match="at least one word"):
        model.activation(features, [[]])


def test_equation_7_word_by_word(model):
    expected = [linear_score(model.word_scorer, vector) for vector in model.word_embedding.weight]
    assert_close(model.word_importance(), torch.stack(expected))


@pytest.mark.parametrize(("size", "kernel", "odd"), [((60, 45), 32, 33), ((8, 9), 21, 21), ((11, 13), 0, 1)])
def test_resizing_equals_opencv(size, kernel, odd):
    maps = torch.rand(2, 5, 7, generator=torch.Generator().manual_seed(0))
    down, across = (resampling_matrix(old, new, kernel) for old, new in zip(maps.shape[1:], size, strict=True))
    for small, large in zip(maps, down @ maps @ across.T, strict=True):
        resized = cv2.resize(small.numpy(), size[::-1], interpolation=cv2.INTER_LINEAR)
        expected = cv2.GaussianBlur(resized, (odd, odd), 0, borderType=cv2.BORDER_REPLICATE)
        assert_close(large, torch.from_numpy(expected), atol=1e-4, rtol=0)


def test_training_finds_the_region_and_the_words_that_matter():
    torch.manual_seed(0)
    things, looks, everything = torch.arange(6), 1 + torch.randn(6, 16), torch.ones(6, 9, dtype=torch.bool)
    model = RegionWordModel(16, torch.randn(8, 12))
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(300):
        regions = 0.3 * torch.randn(6, 9, 16)
        regions[things, things] += looks
        word_ids = torch.stack([things, torch.randint(6, 8, (6,))], dim=1)  # Words 6 and 7 are filler.
        similarity = model(regions, everything, word_ids, everything[:, :2])
        optimiser.zero_grad()
        batch = torch.randperm(6)[:3]
        semi_hard_triplet_loss(similarity[batch][:, batch], 0.5).backward()
        optimiser.step()
    assert retrieval_accuracy(similarity) == 1
    maps = model.activation(regions.transpose(1, 2).reshape(6, 16, 3, 3), things[:, None].tolist())
    assert maps[things, things].flatten(1).argmax(1).tolist() == things.tolist()
    assert model.word_importance()[:6].min() > model.word_importance()[6:].max()
