# The CAM backbone as the only part of ours in the model. It encodes the augmented pixels at each step.
_BASE_: cam_stock_heads.yaml
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
