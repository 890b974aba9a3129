"""`L2Drift`: the estimator, its memory, and the verdict on a window."""
