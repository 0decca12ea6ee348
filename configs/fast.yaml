# The default on half the patches and in 8 bits, with a smaller head and fewer lessons.
_BASE_: default.yaml
CAPDET:
  PRECISION: int8
  ENCODER:
    PATCHES: 288
  BOXES:
    SEGMENTER:
      PROMPTS: 16
  VIEWS:
    PER_PHOTO: 1
    FEWEST: 300
  NECK:
    CHANNELS: 64
  TRAIN:
    EPOCHS: 2.0
    MIN_STEPS: 300
    FIRST_PHOTOS: 250
    FIRST_PER_CLASS: 20
