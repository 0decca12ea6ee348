"""The parts of benchmark.py, measure_accuracy.py and measure_scale.py."""
