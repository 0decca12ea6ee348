# pure.yaml on fewer patches, with a smaller head and a shorter schedule.
_BASE_: pure.yaml
MODEL:
  RPN:
    POST_NMS_TOPK_TEST: 50
CAPDET:
  ENCODER:
    PATCHES: 352
  NECK:
    CHANNELS: 64
  TRAIN:
    EPOCHS: 1.0
    MIN_STEPS: 300
