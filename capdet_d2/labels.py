"""The values of a photo's label for a class."""

PRESENT, ABSENT, DOUBTFUL = 1, 0, -1
