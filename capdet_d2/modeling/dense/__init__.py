"""The default detector: dense proposals under a factorized head. It works on whole batches of fixed shapes."""
