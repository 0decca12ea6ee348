"""The experiments of Ye et al., which tools/reproduce_paper.py runs."""
