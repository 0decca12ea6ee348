"""Maps: a word's activation over a photo. Importing this package registers the map models."""

from capdet_d2.maps.examples import Examples
from capdet_d2.maps.model import MAP_MODEL_REGISTRY, MapModel
from capdet_d2.maps.prototype_maps import PrototypeMaps
from capdet_d2.maps.triplet_maps import TripletMaps

__all__ = ["MAP_MODEL_REGISTRY", "Examples", "MapModel", "PrototypeMaps", "TripletMaps"]
