"""Candidate boxes, and how the maps rank them."""
