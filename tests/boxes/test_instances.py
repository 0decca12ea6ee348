from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances

from capdet_d2.boxes.cuts import best_cut, cut_regions
from capdet_d2.boxes.instances import Outlining, find_instances
from capdet_d2.config_files import load_config
from capdet_d2.maps.affinity import nearness
from capdet_d2.modeling.map_boxes import MapBoxes, with_map_boxes


def two_objects(gap=0, across=0.001):
    owner = torch.zeros(12, 16)
    owner[3:9, 2:7], owner[3:9, 7 + gap : 11 + gap] = 1, 2
    same, both = owner.view(-1, 1) == owner.flatten(), owner.view(-1, 1) * owner.flatten() > 0
    return (owner > 0).float()[None], torch.where(same, 1, torch.where(both, across, 1e-4)).log()


@pytest.mark.parametrize("seed", range(5))
def test_the_cut_is_the_cheapest_of_all_on_two_clusters(seed):
    rng = np.random.default_rng(seed)
    side = rng.permutation(9) < 4
    weights = rng.uniform(0.5, 1, (9, 9)) * np.where(side[:, None] == side, 1, 0.1)
    weights = (weights + weights.T) * (1 - np.eye(9))

    def cost(mask):
        cut = weights[mask][:, ~mask].sum()
        return cut / weights[mask].sum() + cut / weights[~mask].sum()

    masks = [np.array(bits) for bits in product([False, True], repeat=9) if 0 < sum(bits) < 9]
    found, found_side = best_cut(torch.tensor(weights, dtype=torch.float32))
    assert found.item() == pytest.approx(min(map(cost, masks)), rel=1e-4)
    assert found.item() == pytest.approx(cost(found_side.numpy()), rel=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_without_doubt_each_cell_is_in_one_object(seed):
    torch.manual_seed(seed)
    points, regions = 6 * torch.randn(60, 2), torch.rand(3, 60) < 0.6
    members, origins, _ = cut_regions(regions, (-torch.cdist(points, points)).exp(), 1.5, 1e-6, 6, 0.08)
    assert len(members) > 3
    assert torch.equal(torch.zeros(3, 60).index_add(0, origins, members.float()), regions.float())


@pytest.mark.parametrize(
    ("gap", "attention", "expected"),
    [(0, True, [[2, 3, 7, 9], [7, 3, 11, 9]]), (0, False, [[2, 3, 11, 9]]), (3, False, [[2, 3, 7, 9], [10, 3, 14, 9]])],
)
def test_objects_are_told_apart_by_attention_or_else_by_distance(gap, attention, expected):
    maps, binding = two_objects(gap)
    found = find_instances(maps, binding if attention else nearness(maps.permute(1, 2, 0)), Outlining())
    np.testing.assert_allclose(sorted(found.boxes.tolist()), expected, atol=0.3)


def test_a_doubtful_cut_gives_the_whole_and_its_parts():
    maps, binding = two_objects(across=0.07)
    found = find_instances(maps, binding, Outlining(doubt=0.3))
    np.testing.assert_allclose(sorted(found.boxes.tolist()), [[2, 3, 7, 9], [2, 3, 11, 9], [7, 3, 11, 9]], atol=0.3)
    assert found.scores.max() < find_instances(maps, binding, Outlining()).scores.max()


def test_an_empty_map_scores_nothing():
    assert not find_instances(torch.zeros(1, 4, 4), torch.zeros(16, 16), Outlining()).scores.any()


HEDGED = Outlining.hedged(load_config("pure").CAPDET.BOXES)


def agree(boxes):
    return boxes, torch.ones(len(boxes))


def detect(maps, binding, review=agree):
    nothing = {"pred_boxes": Boxes(torch.zeros(0, 4)), "scores": torch.zeros(0), "pred_classes": torch.zeros(0).long()}
    rules = SimpleNamespace(num_classes=1, test_nms_thresh=0.5, test_topk_per_image=100, test_score_thresh=0.01)
    return with_map_boxes(
        Instances((192, 256), **nothing), maps, torch.ones(1), binding, MapBoxes(0.75, outlining=HEDGED), rules, review
    )


def test_an_object_in_dimmer_surroundings_gets_a_box_of_its_own():
    crisp = torch.zeros(1, 12, 16)
    crisp[0, 5:8, 6:9] = 1
    hazy = crisp.maximum(torch.nn.functional.pad(torch.full((1, 9, 9), 0.58), (3, 4, 2, 1)))
    binding = torch.where(hazy.view(-1, 1) == hazy.flatten(), 1, 1e-4).log()
    binding[(hazy.view(-1, 1) * hazy.flatten() > 0) & (binding < 0)] = -2.5
    found, clear = detect(hazy, binding), detect(crisp, torch.where(crisp.view(-1, 1) == crisp.flatten(), 0.0, -9))
    assert (found.pred_boxes.tensor / 16 - torch.tensor([6, 5, 9, 8])).abs().amax(1).min() <= 0.5
    assert len(clear) == 1


def test_the_head_has_a_quarter_of_the_say_on_a_map_s_box():
    plain = detect(*two_objects())
    reviewed = detect(*two_objects(), lambda boxes: (boxes + 8, torch.full([len(boxes)], 1 / 16)))
    torch.testing.assert_close(reviewed.pred_boxes.tensor, plain.pred_boxes.tensor + 2)
    torch.testing.assert_close(reviewed.scores, plain.scores / 2)


def test_map_boxes_replace_the_head_s_near_copy_and_keep_its_other_box():
    maps, binding = two_objects()
    boxes = Boxes(16 * torch.tensor([[2.0, 3, 7, 10], [12, 0, 15, 2]]))
    head = Instances((192, 256), pred_boxes=boxes, scores=torch.tensor([0.9, 0.6]), pred_classes=torch.tensor([1, 1]))
    rules = SimpleNamespace(num_classes=2, test_nms_thresh=0.5, test_topk_per_image=100, test_score_thresh=0.01)
    found = with_map_boxes(
        head, maps.repeat(2, 1, 1), torch.tensor([0.01, 1]), binding, MapBoxes(0.75, outlining=HEDGED), rules, agree
    )
    np.testing.assert_allclose(found.pred_boxes.tensor / 16, [[2, 3, 7, 9], [7, 3, 11, 9], [12, 0, 15, 2]], atol=0.3)
    assert found.pred_classes.tolist() == [1, 1, 1]
    assert found.scores[2] == pytest.approx(0.2)
