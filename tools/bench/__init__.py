"""The timings of benchmark.py and measure_scale.py."""
