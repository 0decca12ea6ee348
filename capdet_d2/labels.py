"""The values of a photo's label for a class."""

PRESENT, ABSENT, DOUBTFUL = 1, 0, -1
IGNORED = -1.0  # The weight of a box that is neither taught nor trained against, such as a crowd.
