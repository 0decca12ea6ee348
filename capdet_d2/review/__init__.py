"""A local page in which the user corrects the boxes that would teach a run the most."""
