"""The paper's estimator: Gaussian sums, the solver, the bandwidth, Fourier features and L₂ distances."""
