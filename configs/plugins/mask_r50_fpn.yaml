# Mask R-CNN. A pseudo box's mask comes from the segmenter, and a boxed photo's from its own segmentation.
_BASE_: r50_fpn.yaml
MODEL:
  MASK_ON: true
  ROI_MASK_HEAD:
    NUM_CONV: 4
INPUT:
  MASK_FORMAT: bitmask  # It takes polygons and run-length masks alike.
