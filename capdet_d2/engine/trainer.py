"""Detectron2's trainer, on prepared captions."""

import logging
import math
import weakref
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader, build_detection_train_loader
from detectron2.engine import AMPTrainer, DefaultTrainer, HookBase, SimpleTrainer, TrainerBase, create_ddp_model, hooks
from detectron2.utils import comm
from torch import nn

import capdet_d2.modeling  # noqa: F401  (registers the parts)
from capdet_d2.config import with_capdet_settings
from capdet_d2.data.datasets import dataset_dicts
from capdet_d2.encoders.trained import trainable_weights
from capdet_d2.encoders.vision import build_encoder
from capdet_d2.engine.checkpoints import SafeCheckpointer
from capdet_d2.engine.evaluator import MatchedEvaluator
from capdet_d2.engine.fresh_views import fresh_views
from capdet_d2.engine.mapper import PseudoGTMapper
from capdet_d2.engine.optimizers import build_optimizer
from capdet_d2.engine.replay import ReplayingTrainer
from capdet_d2.engine.rounds import after_early_rounds, has_rounds
from capdet_d2.engine.sampler import SimilarShapeSampler
from capdet_d2.errors import CapdetError
from capdet_d2.pipeline.collages import has_fresh_views, view_zoom
from capdet_d2.pipeline.lessons import Dicts, Prepared
from capdet_d2.pipeline.photos import TrainingPhotos
from capdet_d2.pipeline.prepare import prepare
from capdet_d2.progress import progress_bar
from capdet_d2.storage.records import Record


class Trainer(DefaultTrainer):
    """Prepares any stage that is missing, and fits the schedule to the data if `SOLVER.MAX_ITER` is 0."""

    def __init__(self, cfg: CfgNode, prepared: Prepared | None = None) -> None:
        prepared = prepared or self.prepare(cfg)
        self._build(prepared.cfg, prepared)

    @staticmethod
    def prepare(cfg: CfgNode, photos: TrainingPhotos | None = None, **known: Any) -> Prepared:
        """As `prepare`, and then any early rounds."""
        cfg = with_capdet_settings(cfg)
        encoder, layers = cfg.CAPDET.ENCODER, cfg.CAPDET.GPU.TRAINED_LAYERS
        if has_fresh_views(cfg) and trainable_weights(build_encoder(cfg).source, layers):
            encoder.TRAINED_LAYERS = encoder.TRAINED_LAYERS or layers
        prepared = prepare(cfg, photos, for_rounds=has_rounds(cfg), **known)
        return after_early_rounds(prepared, EarlyTrainer.weights)

    def _build(self, cfg: CfgNode, prepared: Prepared) -> None:
        # DefaultTrainer's own constructor cannot wrap a model for several CPU processes.
        TrainerBase.__init__(self)
        dicts = prepared.lessons()
        self.cfg = cfg = self.auto_scale_workers(_scheduled(cfg, prepared), comm.get_world_size())
        model = self.build_model(cfg)
        if cfg.CAPDET.ENCODER.TRAINED_LAYERS and not has_fresh_views(cfg):
            model.backbone.trained.requires_grad_(False)
        optimizer = self.build_optimizer(cfg, model)
        self.checkpointer = SafeCheckpointer(model, cfg.OUTPUT_DIR, trainer=weakref.proxy(self))
        # A resumed run goes on in a new order, so that it does not see the same first photos again.
        seed = comm.all_gather(max(cfg.SEED, 0) + sum(Path(self.checkpointer.get_checkpoint_file()).name.encode()))[0]
        devices = {} if torch.device(cfg.MODEL.DEVICE).type == "cuda" else {"device_ids": None}
        model = create_ddp_model(model, broadcast_buffers=False, **devices)
        self._trainer = (_on_fresh_views if has_fresh_views(cfg) else _on_dicts)(cfg, dicts, model, optimizer, seed)
        self.scheduler = self.build_lr_scheduler(cfg, optimizer)
        self.iter, self.start_iter, self.max_iter = 0, 0, cfg.SOLVER.MAX_ITER
        self.register_hooks(self.build_hooks())

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        if cfg.CAPDET.TRAIN.OPTIMIZER == "SGD":
            return super().build_optimizer(cfg, model)
        return build_optimizer(cfg, model)

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Any:
        return build_detection_test_loader(dataset_dicts(dataset_name), mapper=PseudoGTMapper(cfg, is_train=False))

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> MatchedEvaluator:
        folder = Path(cfg.OUTPUT_DIR) / "inference" / dataset_name
        return MatchedEvaluator(dataset_name, cfg.CAPDET.CLASSES, output_dir=str(folder))

    def build_hooks(self) -> list[HookBase]:
        cfg = self.cfg
        own = [hooks.IterationTimer(), hooks.LRScheduler()]
        if comm.is_main_process():
            own.append(hooks.PeriodicCheckpointer(self.checkpointer, cfg.SOLVER.CHECKPOINT_PERIOD, max_to_keep=2))
        if cfg.TEST.EVAL_PERIOD:
            own.append(hooks.EvalHook(cfg.TEST.EVAL_PERIOD, lambda: self.test(cfg, self.model)))
        if comm.is_main_process():
            own += [hooks.PeriodicWriter(self.build_writers(), period=20), _ProgressBar("detector")]
        return own

    def state_dict(self) -> dict[str, Any]:
        """With the optimizer's state, which release 0.6 of Detectron2 leaves out."""
        return super().state_dict() | {"_trainer": self._trainer.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        TrainerBase.load_state_dict(self, state_dict)
        if "_trainer" in state_dict:
            self._trainer.load_state_dict(state_dict["_trainer"])

    def resume_or_load(self, resume: bool = True) -> None:
        """Machines need no shared disk: the others take the first one's weights, optimizer and step."""
        if comm.is_main_process():
            super().resume_or_load(resume)
        if comm.get_world_size() > 1:
            model = self.checkpointer.model
            own = (model.state_dict(), self.state_dict(), self.start_iter) if comm.is_main_process() else None
            weights, state, self.start_iter = comm.all_gather(own)[0]
            model.load_state_dict(weights)
            self.load_state_dict(state)

    def train(self) -> None:
        # Detectron2 logs a traceback before it raises, and the caller has a better message.
        loop_logger = logging.getLogger("detectron2.engine.train_loop")
        loop_logger.addFilter(_has_no_traceback)
        try:
            TrainerBase.train(self, self.start_iter, self.max_iter)
        except FloatingPointError as error:
            raise CapdetError("Training diverged. Lower SOLVER.BASE_LR, and start again with --overwrite.") from error
        finally:
            loop_logger.removeFilter(_has_no_traceback)


class EarlyTrainer(Trainer):
    """It leaves no file. Its round is short, and is cached as a whole."""

    def __init__(self, cfg: CfgNode, prepared: Prepared) -> None:
        self._build(cfg, prepared)

    def build_hooks(self) -> list[HookBase]:
        return [hooks.LRScheduler(), _ProgressBar("early detector")]

    @classmethod
    def weights(cls, cfg: CfgNode, prepared: Prepared) -> Record:
        trainer = cls(cfg, prepared)
        trainer.resume_or_load(resume=False)
        trainer.train()
        return {name: value.cpu() for name, value in trainer.checkpointer.model.state_dict().items()}


def _on_dicts(cfg: CfgNode, dicts: Dicts, model: nn.Module, optimizer: Any, seed: int) -> SimpleTrainer:
    mapper = PseudoGTMapper(cfg, is_train=True, prepared={})
    aspects = [entry["width"] / entry["height"] for entry in dicts]
    sampler = SimilarShapeSampler(aspects, cfg.SOLVER.IMS_PER_BATCH // comm.get_world_size(), seed)
    loader = build_detection_train_loader(cfg, mapper, dataset=dicts, sampler=sampler, aspect_ratio_grouping=False)
    return (AMPTrainer if cfg.SOLVER.AMP.ENABLED else SimpleTrainer)(model, loader, optimizer)


def _on_fresh_views(cfg: CfgNode, dicts: Dicts, model: nn.Module, optimizer: Any, seed: int) -> SimpleTrainer:
    settings, encoder = cfg.CAPDET, build_encoder(cfg)
    views = fresh_views(
        dicts,
        encoder,
        batch_size=max(math.ceil(settings.GPU.IMS_PER_BATCH / comm.get_world_size()), 1),
        zoom=view_zoom(cfg),
        classes=cfg.MODEL.ROI_HEADS.NUM_CLASSES,
        mask_size=settings.DENSE.MASK_SIZE if cfg.MODEL.MASK_ON else 0,
        seed=seed * comm.get_world_size() + comm.get_rank(),
    )
    return ReplayingTrainer(model, views, optimizer, encoder.patch_size, cfg.SOLVER.MAX_ITER)


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info


def _scheduled(cfg: CfgNode, prepared: Prepared) -> CfgNode:
    cfg = cfg.clone()
    solver, processes = cfg.SOLVER, comm.get_world_size()
    solver.IMS_PER_BATCH = math.ceil(solver.IMS_PER_BATCH / processes) * processes
    solver.MAX_ITER = solver.MAX_ITER or prepared.steps(solver.IMS_PER_BATCH)
    solver.WARMUP_ITERS = min(solver.WARMUP_ITERS, solver.MAX_ITER // 4)
    return cfg


class _ProgressBar(HookBase):
    def __init__(self, title: str) -> None:
        self.title = title

    def before_train(self) -> None:
        self.bar = progress_bar(self.title, self.trainer.max_iter, done=self.trainer.start_iter)

    def after_step(self) -> None:
        self.bar.update()

    def after_train(self) -> None:
        self.bar.close()
