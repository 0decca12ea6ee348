"""Our settings, all under the `CAPDET` node."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.utils.registry import Registry

from capdet_d2.errors import CapdetError


def add_capdet_config(cfg: CfgNode) -> None:
    """Add the `CAPDET` node to a Detectron2 config."""
    cfg.CAPDET = _defaults()


def capdet_settings(cfg: CfgNode) -> CfgNode:
    """`cfg.CAPDET`, or the defaults for a stock config in which only a part's name was changed."""
    return cfg.CAPDET if "CAPDET" in cfg else _defaults()


def with_capdet_settings(cfg: CfgNode) -> CfgNode:
    """An unfrozen copy of `cfg` that has the `CAPDET` node."""
    copy = cfg.clone()
    copy.defrost()
    copy.CAPDET = capdet_settings(copy)
    return copy


def for_prediction(cfg: CfgNode) -> CfgNode:
    """As `with_capdet_settings`, with the encoder at the resolution of prediction."""
    copy = with_capdet_settings(cfg)
    copy.CAPDET.ENCODER.PATCHES = copy.CAPDET.ENCODER.TEST_PATCHES or copy.CAPDET.ENCODER.PATCHES
    return copy


def has_dense_head(cfg: CfgNode) -> bool:
    return cfg.MODEL.ROI_HEADS.NAME == "FactorizedDenseHeads"


def settings_key(node: CfgNode, *left_out: str) -> list[tuple[str, Any]]:
    """A node's values, for a stage's key."""
    return sorted((key, value) for key, value in node.items() if key not in left_out)


def choose(registry: Registry, name: str) -> Any:
    if name not in registry:
        raise CapdetError(f"{name!r} is not registered. Choose one of: {', '.join(key for key, _ in registry)}.")
    return registry.get(name)


def _defaults() -> CfgNode:
    c = CfgNode()
    # auto, float32, bfloat16 or int8. auto is bfloat16 where the processor has it. int8 also multiplies DINOv2's layers
    # in 8 bits on a CPU that has VNNI, and keeps floats elsewhere. Without bfloat16, auto predicts as int8 does.
    c.PRECISION = "auto"
    # What computes DINOv2 on a CPU: auto, torch or openvino. auto is OpenVINO on x86, if it is installed.
    c.RUNTIME = "auto"
    # Datasets to register, each a mapping with a name, `images`, and `captions` and `classes` or `boxes`.
    c.DATASETS = []
    # The names of the model's classes. Training sets them.
    c.CLASSES = []

    c.ENCODER = CfgNode()
    # A transformers or timm image model, by its name on the hub or its folder.
    c.ENCODER.NAME = "facebook/dinov2-with-registers-small"
    # Empty means the hub's main branch. A run records the exact revision.
    c.ENCODER.REVISION = ""
    # Each photo is resized to about this many patches, whatever its size.
    c.ENCODER.PATCHES = 600
    # Above 0, the patches in prediction. More find smaller objects. At 0, CAPDET.VIEWS lets the data decide.
    c.ENCODER.TEST_PATCHES = 0
    # Earlier layers that the detector sees beside the last one, counted from 1.
    c.ENCODER.MIDDLE_LAYERS = [5, 8]
    # [layer, head] pairs whose attention stays within one object. tools/find_instance_heads.py finds them.
    c.ENCODER.INSTANCE_HEADS = [[9, 0], [9, 3]]
    # Multiplies those heads' logits, for an encoder whose attention is more spread out.
    c.ENCODER.INSTANCE_SHARPNESS = 1.0
    # How many of its last layers were trained with the detector. Training sets it, from CAPDET.GPU.
    c.ENCODER.TRAINED_LAYERS = 0
    # The feature store's cap in GB. Past it, features are computed each time that they are needed.
    c.ENCODER.STORE_GB = 20.0

    c.WORDS = CfgNode()
    # Match class names as plain text, as the paper does, with no plurals, synonyms or negation.
    c.WORDS.EXACT_MATCH = False
    # How many classes to take from the captions when none are given. Tags are all taken.
    c.WORDS.MAX_CLASSES = 50
    # Beside the classes, the most frequent words get maps too, if this many photos use them.
    c.WORDS.MIN_PHOTOS = 10
    c.WORDS.MAX_WORDS = 5000

    c.MAPS = CfgNode()
    # A name in MAP_MODEL_REGISTRY: PrototypeMaps, or the paper's TripletMaps.
    c.MAPS.NAME = "PrototypeMaps"
    # Maps are learned from at most this many photos, held in memory and chosen to cover rare classes.
    c.MAPS.MAX_PHOTOS = 2000
    c.MAPS.STEPS = 400
    # Pseudo boxes use the mean of the maps at these multiples of the encoder's resolution.
    c.MAPS.SCALES = [1.0]
    # A run's maps.safetensors, for the CAM backbone. Training sets it.
    c.MAPS.WEIGHTS = ""

    # The paper's region-word model. As MAPS.NAME, it also ranks the words when no classes are given.
    c.TRIPLET = CfgNode()
    # A text model on the hub, or a text file of word vectors in GloVe's format.
    c.TRIPLET.WORD_VECTORS = "sentence-transformers/all-MiniLM-L6-v2"
    # A text model's vectors are reduced to this many dimensions.
    c.TRIPLET.DIMENSIONS = 50
    c.TRIPLET.MARGIN = 0.1
    c.TRIPLET.LEARNING_RATE = 0.003
    c.TRIPLET.BATCH_SIZE = 32
    c.TRIPLET.STEPS = 1000
    # Above 0, the triplet loss goes on beside the detector's, on the neck's features, with this weight.
    c.TRIPLET.JOINT_WEIGHT = 0.0

    c.LABELS = CfgNode()
    # Let the photo confirm or refute a mention, and add classes that are clearly there but unmentioned.
    c.LABELS.USE_PHOTO = True
    # The share of photos kept out of training, to measure each class and set its threshold.
    c.LABELS.HELD_OUT = 0.08
    c.LABELS.MAX_HELD_OUT = 1000

    c.BOXES = CfgNode()
    # A name in PROPOSAL_REGISTRY: segments, instances, regions, edge_boxes, selective_search or proposal_file.
    c.BOXES.PROPOSALS = "segments"
    # Higher values cut a map's regions into more objects.
    c.BOXES.CUT_BELOW = 0.95
    c.BOXES.PROPOSAL_COUNT = 300
    c.BOXES.PROPOSAL_FILE = ""
    # OpenCV's structured-edge model for EdgeBoxes. Without one, the edges are the photo's gradients.
    c.BOXES.EDGE_MODEL = ""
    # How much of EdgeBoxes' edges comes from the maps: 0 is the photo alone, 1 the maps alone.
    c.BOXES.MAP_EDGE_WEIGHT = 0.0
    # A name in CRITERION_REGISTRY: proposal_order, edge_gradient (Eq. 9), mean_activation or inside_minus_outside.
    c.BOXES.CRITERION = "proposal_order"
    # The width of Eq. 8's strips as a share of the box, and Eq. 9's weight of the mean activation.
    c.BOXES.MARGIN = 0.02
    c.BOXES.BETA = 0.005
    # Above 0, maps are resized to 448 pixels and smoothed with a Gaussian this wide (Eq. 6) before scoring.
    c.BOXES.SMOOTHING = 0
    # Score boxes for every class, as the paper does, and not only for the photo's labels.
    c.BOXES.ALL_CLASSES = False
    c.BOXES.NMS_THRESH = 0.5
    c.BOXES.TOP_K = 300
    # Above 0, boxes are weighed beside their class's best in the photo. Those below this weight are alternatives,
    # which only FactorizedDenseHeads learns from.
    c.BOXES.SURE_ABOVE = 0.35

    # The class-free segmenter behind the source `segments`. Prediction does not use it.
    c.BOXES.SEGMENTER = CfgNode()
    # A SAM 2 model, by its name on the hub or its folder.
    c.BOXES.SEGMENTER.NAME = "facebook/sam2.1-hiera-tiny"
    c.BOXES.SEGMENTER.REVISION = ""
    # It sees each photo as a square of this many pixels.
    c.BOXES.SEGMENTER.SIDE = 448
    # The most points that it is asked within a photo's maps. Only a crowd takes more than 32.
    c.BOXES.SEGMENTER.PROMPTS = 128

    # How a map is cut into objects.
    c.BOXES.OUTLINES = CfgNode()
    # Shares of a map's peak at which it is outlined, each with a weight. High ones shed a small object's surroundings.
    # The source `instances` uses the first alone.
    c.BOXES.OUTLINES.LEVELS = [[0.5, 1.0], [0.65, 0.8], [0.8, 0.4]]
    # Within this share of CUT_BELOW, a region counts both whole and cut, unless that is less likely than UNLIKELY.
    c.BOXES.OUTLINES.DOUBT = 0.3
    c.BOXES.OUTLINES.UNLIKELY = 0.08
    # A smaller region is never cut.
    c.BOXES.OUTLINES.FEWEST_CELLS = 6
    # How much of a cell's value comes from the cells that it is bound to.
    c.BOXES.OUTLINES.SPREAD = 0.5
    # The share of a mask that is left outside each side of its box.
    c.BOXES.OUTLINES.STRAY_SHARE = 0.015
    # The source `instances` drops objects below this share of their map's largest.
    c.BOXES.OUTLINES.SMALLEST_SHARE = 0.08

    # Other views of the training photos, stored as features: mirrored, at other scales, and four to a picture.
    c.VIEWS = CfgNode()
    # 0 makes none. Otherwise the captioned and the boxed photos each get from FEWEST to MOST views in all.
    c.VIEWS.PER_PHOTO = 0
    c.VIEWS.FEWEST = 400
    c.VIEWS.MOST = 4000
    # If a typical box is fewer patches wide than this, views and predictions enlarge the photos ZOOM times.
    c.VIEWS.SMALL_BELOW = 3.5
    c.VIEWS.ZOOM = 1.5

    # For CAPDET.TRAIN.TILES and `predict --tiles`.
    c.TILING = CfgNode()
    # A share of a tile's side. An object no larger than this lies whole in some tile.
    c.TILING.OVERLAP = 0.25
    c.TILING.SMALLEST_SIDE = 32
    # A box this near a tile's inner side, as a share of the tile, is taken to be cut by it.
    c.TILING.BORDER = 0.02

    c.NECK = CfgNode()
    c.NECK.CHANNELS = 128
    c.NECK.BLOCKS = 3
    # The share of the encoder's channels hidden from each training photo.
    c.NECK.DROPOUT = 0.2

    # DenseProposals and FactorizedDenseHeads.
    c.DENSE = CfgNode()
    c.DENSE.TRAIN_PROPOSALS = 32
    # In prediction. This also bounds a photo's detections: 300 at 600 patches.
    c.DENSE.PROPOSALS_PER_CELL = 0.5
    # NMS settles chains of this many overlapping boxes as greedy NMS would.
    c.DENSE.NMS_ROUNDS = 4
    # A box becomes the weighted mean of those of its class that overlap it by this IoU.
    c.DENSE.VOTING_OVERLAP = 0.65
    # If this share of a box lies in a better one of its class, or the reverse, its score is multiplied by the weight.
    c.DENSE.NESTED_ABOVE = 0.85
    c.DENSE.NESTED_WEIGHT = 0.4
    # A product of several probabilities is small. This power of it spreads the scores over 0-1.
    c.DENSE.SCORE_POWER = 0.5
    # With MODEL.MASK_ON, masks have this many points along a box.
    c.DENSE.MASK_SIZE = 24

    c.HEAD = CfgNode()
    # The weights of the MIL loss (Eq. 11) and of a loss on each pseudo box's own class.
    # At 1 they crowd the boxes and the objectness out of the layers that all of them share.
    c.HEAD.MIL_WEIGHT = 0.1
    c.HEAD.CLASS_WEIGHT = 0.25
    # Suppress boxes by objectness, across classes, as the paper does.
    c.HEAD.NMS_BY_OBJECTNESS = False
    # Above 0, pool boxes enlarged this many times with a matrix product. It needs a single feature level.
    c.HEAD.POOLER_CONTEXT = 0.0
    # With that pooler and the CAM backbone, also show the head the outline of each box's object.
    c.HEAD.SHAPE_PLANES = False
    # With the CAM backbone and FactorizedROIHeads, the say of the maps' own boxes at test time, from 0 to 1.
    c.HEAD.MAP_BOX_SHARE = 0.0
    # Those boxes are for a photo's likeliest classes: at most this many, with at least this presence.
    c.HEAD.MAP_BOX_CLASSES = 12
    c.HEAD.MAP_BOX_PRESENCE = 0.15
    # With the CAM backbone, scores are multiplied by these powers of the class's map inside the box,
    # and of the class's presence in the photo.
    c.HEAD.MAP_POWER = 0.5
    c.HEAD.PRESENCE_POWER = 1.0
    # The dense head leaves both out for these classes, by index. Training adds those that real boxes overrule.
    c.HEAD.MAPLESS = []

    # What a GPU adds to the dense head's training.
    c.GPU = CfgNode()
    # Draw and encode new views in each step, in place of stored ones.
    c.GPU.FRESH_VIEWS = True
    # With fresh views, also train this many of the encoder's last layers.
    c.GPU.TRAINED_LAYERS = 6
    c.GPU.IMS_PER_BATCH = 16

    c.TRAIN = CfgNode()
    # With SOLVER.MAX_ITER 0, training makes this many passes over the photos and views, and at least these steps.
    c.TRAIN.EPOCHS = 2.0
    c.TRAIN.MIN_STEPS = 400
    # With the dense head, each round but the last ends by relabelling the captioned photos with its detector.
    # One round is made if the segmenter has labelled all photos, and there are no real boxes.
    c.TRAIN.ROUNDS = 2
    # Such a round makes this share of those steps. Only some photos get pseudo boxes for the first one: so many in all,
    # and further ones until each class has its own number.
    c.TRAIN.EARLY_SHARE = 0.6
    c.TRAIN.FIRST_PHOTOS = 500
    c.TRAIN.FIRST_PER_CLASS = 30
    # AdamW, Muon, or Detectron2's SGD.
    c.TRAIN.OPTIMIZER = "AdamW"
    # Stored features are resized by a random factor in this range.
    c.TRAIN.FEATURE_SCALES = [1.0, 1.0]
    # Above 1, training also sees this many overlapping tiles along each photo, for small objects in large photos.
    c.TRAIN.TILES = 1
    # Photos with real boxes are seen this many times as often as captioned ones. So are their views, if few.
    c.TRAIN.BOXED_REPEATS = 3
    return c
