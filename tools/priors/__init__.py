"""The experiments of Kilickaya et al., which tools/reproduce_priors.py runs."""
