import pytest
import torch
from torch.nn import functional as F

from capdet_d2.labels import ABSENT, PRESENT
from capdet_d2.maps import Examples, PrototypeMaps, affinity
from capdet_d2.maps.prototypes import fit_prototypes, prototype_maps, top_mean

SIDE, WIDTH = 10, 48
GROUND, BODY, FACE, BALL = range(4)


def collection(paint, photos=24):
    """`paint(number, kinds)` fills a photo's grid of kinds, and returns its labels. A face looks half like its body."""
    torch.manual_seed(0)
    looks = torch.randn(4, WIDTH)
    looks[FACE] = 0.75 * looks[BODY] + 0.65 * looks[FACE]
    kinds = torch.full((photos, SIDE, SIDE), GROUND)
    labels = torch.tensor([paint(number, own) for number, own in enumerate(kinds)])
    grids = looks[kinds] + 0.3 * torch.randn(*kinds.shape, WIDTH)
    examples = Examples(grids, [(SIDE, SIDE)] * photos, [()] * photos, labels, torch.float32)
    return examples, kinds.flatten(1), (looks - examples.mean) / examples.std


def covered(examples, prototypes, index):
    patches = examples.photo(index)
    return prototype_maps(prototypes, patches, affinity.alike(patches)).T > 0.5


def test_a_map_is_the_smoothed_cosine_over_its_peak():
    torch.manual_seed(0)
    patches, prototypes = torch.randn(7, 5), F.normalize(torch.randn(2, 5))
    alike = torch.rand(7, 7).softmax(1)
    for prototype, found in zip(prototypes, prototype_maps(prototypes, patches, alike).T, strict=True):
        cosines = [float(patch @ prototype / patch.norm()) for patch in patches]
        smooth = [max(sum(w * c for w, c in zip(row, cosines, strict=True)), 0) for row in alike.tolist()]
        assert found.tolist() == pytest.approx([value / max(*smooth, 1e-6) for value in smooth], abs=1e-5)


def test_top_mean_averages_the_best_share_and_at_least_one():
    scores = torch.tensor([[1.0, 8], [5, 2], [3, 4], [0, 6]])
    assert (top_mean(scores, 0.5).tolist(), top_mean(scores, 0.01).tolist()) == ([4, 7], [5, 8])


def test_a_prototype_covers_the_whole_object_where_only_a_part_gives_it_away():
    def paint(number, kinds):
        if number % 2:
            kinds[2:8, 3:7], kinds[2:4, 3:7] = BODY, FACE
        return [PRESENT if number % 2 else ABSENT]

    examples, kinds, looks = collection(paint)
    prototypes = fit_prototypes(examples, 1, lambda patches, _: patches @ (looks[FACE] - looks[BODY])[:, None])
    assert covered(examples, prototypes, 1)[0].tolist() == (kinds[1] != GROUND).tolist()


def test_a_held_thing_is_not_taken_for_its_commoner_holder():
    def paint(number, kinds):
        kinds[2:8, 2:6] = BODY
        if number % 4 == 0:
            kinds[4:6, 6:8] = BALL
        return [PRESENT, PRESENT if number % 4 == 0 else ABSENT]

    examples, kinds, looks = collection(paint)
    either = torch.stack([looks[BODY], looks[BODY] + looks[BALL]])
    prototypes = fit_prototypes(examples, 2, lambda patches, words: patches @ either[words].mT)
    assert covered(examples, prototypes, 0)[0].tolist() == (kinds[0] == BODY).tolist()
    held = prototype_maps(prototypes, examples.photo(0), affinity.alike(examples.photo(0)))[:, 1]
    assert held[kinds[0] == BALL].min() > held[kinds[0] == BODY].max()


def test_a_word_in_every_photo_goes_to_what_stands_out_from_the_border():
    def paint(number, kinds):
        kinds[3:7, 2 + number % 3 : 6] = BALL
        return [PRESENT]

    examples, kinds, looks = collection(paint)
    prototypes = fit_prototypes(examples, 1, lambda patches, _: patches @ looks[GROUND][:, None])
    assert covered(examples, prototypes, 2)[0].tolist() == (kinds[2] == BALL).tolist()


def test_batches_give_the_maps_and_patch_labels_of_single_photos():
    torch.manual_seed(0)
    shapes = [(6, 8), (7, 7), (6, 8)] * 6
    grids, labels = [torch.randn(*shape, WIDTH) for shape in shapes], torch.randint(-1, 2, (len(shapes), 5))
    model = PrototypeMaps(dict.fromkeys("abcde", ()), 4, WIDTH)
    results = []
    for batch_size in (1, 5):
        examples = Examples(grids, shapes, [()] * len(shapes), labels, torch.float32)
        examples.batch_size = batch_size
        examples.boxes = {index: torch.tensor([[index % 4, 0.1, 0.2, 0.6, 0.9]] * index) for index in (1, 2, 3, 8)}
        model.prototypes = fit_prototypes(examples, 4, model._giveaways)
        results.append((model.prototypes, model._patch_targets(examples)))
    torch.testing.assert_close(*results, atol=1e-4, rtol=0)
