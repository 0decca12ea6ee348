"""What every experiment shares: datasets, trainings on them, and scores by the path that users run."""
