"""Scores against real boxes."""
