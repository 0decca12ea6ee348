"""Where results are kept: the cache, its stages, and run folders."""
