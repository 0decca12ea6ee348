"""What a detector finds, as files and pictures."""
