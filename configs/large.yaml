# The default with an encoder of four times the weights, which predicts on twice the patches.
# It also segments more photos, which costs little beside this encoder.
_BASE_: default.yaml
CAPDET:
  ENCODER:
    NAME: facebook/dinov2-with-registers-base
    TEST_PATCHES: 1200
    INSTANCE_HEADS: [[11, 3], [8, 9]]
    INSTANCE_SHARPNESS: 2.3
  BOXES:
    CUT_BELOW: 1.4
  TRAIN:
    FIRST_PHOTOS: 4000
