"""`L2Drift`: the estimator, its reference, and the verdict on a window."""
