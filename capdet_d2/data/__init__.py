"""Datasets in Detectron2's catalog."""
