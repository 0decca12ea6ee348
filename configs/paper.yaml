# The method of Ye et al. (2018), on the default encoder. docs/paper.md names each departure from the paper.
_BASE_: base.yaml
MODEL:
  RPN:
    # EdgeBoxes' boxes are large, so the best anchors overlap, and NMS would leave too few of them to sample from.
    PRE_NMS_TOPK_TRAIN: 2000
    PRE_NMS_TOPK_TEST: 2000
  ROI_HEADS:
    NAME: FactorizedROIHeads
    IOU_THRESHOLDS: [0.5]  # The boxes that enter Eq. 10.
    NMS_THRESH_TEST: 0.4
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    POOLER_RESOLUTION: 4
    BBOX_REG_LOSS_WEIGHT: 0.2  # Most pseudo boxes are wrong, and at 1 their loss rivals the MIL loss.
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.004
  WARMUP_ITERS: 30
CAPDET:
  WORDS:
    EXACT_MATCH: true
  MAPS:
    NAME: TripletMaps
    SCALES: [1.0]
  TRIPLET:
    DIMENSIONS: 50
    MARGIN: 0.1
    LEARNING_RATE: 0.003
    BATCH_SIZE: 32
    STEPS: 1000  # The paper takes 200,000, on 82,783 photos.
    JOINT_WEIGHT: 0.0
  LABELS:
    USE_PHOTO: false
  BOXES:
    PROPOSALS: edge_boxes
    PROPOSAL_COUNT: 300
    MAP_EDGE_WEIGHT: 0.0
    CRITERION: edge_gradient
    MARGIN: 0.02
    BETA: 0.005
    SMOOTHING: 32
    ALL_CLASSES: true
    # The paper gives neither. Its Fig. 9 shows three boxes a photo.
    NMS_THRESH: 0.5
    TOP_K: 3
    SURE_ABOVE: 0.0
  HEAD:
    MIL_WEIGHT: 1.0
    CLASS_WEIGHT: 0.0
    # The paper's NMS, which here gives each box one class, often that of a thing beside it. See docs/paper.md.
    NMS_BY_OBJECTNESS: false
    # The head sees the features inside each box, once, and the maps do not weigh its scores.
    POOLER_CONTEXT: 1.0
    SHAPE_PLANES: false
    MAP_BOX_SHARE: 0.0
    MAP_POWER: 0.0
    PRESENCE_POWER: 0.0
  TRAIN:
    # The MIL loss teaches one box a label in a step. With AdamW, that is too slow for 80 classes.
    OPTIMIZER: Muon
    EPOCHS: 4.0
    MIN_STEPS: 750
