# The default with an encoder of four times the weights.
_BASE_: default.yaml
CAPDET:
  ENCODER:
    NAME: facebook/dinov2-with-registers-base
    INSTANCE_HEADS: [[11, 3], [11, 8], [8, 9]]
