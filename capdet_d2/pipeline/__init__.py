"""The stages between captions and the detector's training data."""
