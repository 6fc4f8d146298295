"""The kernels of the Bayesian learners."""
