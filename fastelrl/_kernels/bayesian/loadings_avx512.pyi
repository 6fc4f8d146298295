from fastelrl._kernels.bayesian.loadings import Solver as Solver
