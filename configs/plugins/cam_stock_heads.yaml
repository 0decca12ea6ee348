# The CAM backbone under Detectron2's own RPN and box head, on stored features.
_BASE_: ../base.yaml
MODEL:
  ROI_HEADS:
    NAME: StandardROIHeads
    IN_FEATURES: [features]
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
