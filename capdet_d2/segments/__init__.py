"""Class-free segments, and the choice among them. They teach the detector, which then predicts without them."""
