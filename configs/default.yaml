# Dense proposals under the factorized head, on a frozen encoder's stored features. A class-free segmenter teaches it.
# capdet_d2/config.py explains the CAPDET keys and holds their defaults.
_BASE_: base.yaml
MODEL:
  MASK_ON: true
  PROPOSAL_GENERATOR:
    NAME: DenseProposals
  ROI_HEADS:
    NAME: FactorizedDenseHeads
    SCORE_THRESH_TEST: 0.04
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.004
  WARMUP_ITERS: 30
CAPDET:
  VIEWS:
    PER_PHOTO: 2
  NECK:
    DROPOUT: 0.15
  HEAD:
    CLASS_WEIGHT: 0.5
    POOLER_CONTEXT: 1.4
    MAP_POWER: 0.25
    PRESENCE_POWER: 0.5
  TRAIN:
    OPTIMIZER: Muon
    EPOCHS: 2.5
