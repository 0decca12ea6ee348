"""Frozen pretrained models, and the store that keeps what they compute."""
