# No part of this was trained on boxes or masks. Faster R-CNN with the factorized head learns from the maps' own
# objects, which also join its detections.
_BASE_: base.yaml
TEST:
  DETECTIONS_PER_IMAGE: 1000
CAPDET:
  ENCODER:
    MIDDLE_LAYERS: [8]
  BOXES:
    PROPOSALS: instances
    NMS_THRESH: 0.7
    TOP_K: 30
    SURE_ABOVE: 0.0
  HEAD:
    POOLER_CONTEXT: 1.5
    SHAPE_PLANES: true
    MAP_BOX_SHARE: 0.75
