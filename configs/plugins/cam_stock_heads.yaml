# The CAM backbone under Detectron2's own RPN and box head, on stored features.
_BASE_: ../default.yaml
MODEL:
  ROI_HEADS:
    NAME: StandardROIHeads
