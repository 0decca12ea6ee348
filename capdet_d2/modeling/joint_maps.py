"""The map loss (Ye et al., Eq. 5) on the detector's own features, so that both train the layers that they share."""

import random
from collections.abc import Sequence

from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from capdet_d2.errors import CapdetError
from capdet_d2.maps import MapModel, TripletMaps
from capdet_d2.maps.triplet import RegionWordModel
from capdet_d2.maps.triplet_maps import match_captions


class JointMapLoss(nn.Module):
    """A second region-word model, which starts from the word vectors of `maps`. The pseudo boxes stay as they are."""

    def __init__(self, maps: MapModel | None, channels: int, margin: float, weight: float) -> None:
        super().__init__()
        if not isinstance(maps, TripletMaps):
            raise CapdetError("CAPDET.TRIPLET.JOINT_WEIGHT needs the paper's maps. Set CAPDET.MAPS.NAME TripletMaps.")
        self.encode, self.margin, self.weight = maps.encode, margin, weight
        self.matcher = RegionWordModel(channels, maps.matcher.word_embedding.weight)

    def forward(self, features: Tensor, captions: Sequence[Sequence[str]]) -> dict[str, Tensor]:
        """`features` [B, D, rows, columns] are zero on a batch's padding. One of each photo's captions is drawn."""
        regions = features.flatten(2).mT
        drawn = [self.encode(random.choice(texts)) if texts else [] for texts in captions]
        loss, accuracy = match_captions(self.matcher, regions, drawn, self.margin, (regions != 0).any(-1))
        get_event_storage().put_scalar("triplet/retrieval", float(accuracy))
        return {"loss_triplet": self.weight * loss}
