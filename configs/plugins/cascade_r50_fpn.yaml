# Cascade R-CNN with the factorized predictor in each of its three stages.
_BASE_: r50_fpn.yaml
MODEL:
  ROI_HEADS:
    NAME: FactorizedCascadeROIHeads
  ROI_BOX_HEAD:
    CLS_AGNOSTIC_BBOX_REG: true
