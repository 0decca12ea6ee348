# The default with an encoder of four times the weights.
_BASE_: default.yaml
CAPDET:
  ENCODER:
    NAME: facebook/dinov2-with-registers-base
    INSTANCE_HEADS: [[11, 3], [8, 9]]
    INSTANCE_SHARPNESS: 2.3
  BOXES:
    CUT_BELOW: 1.4
