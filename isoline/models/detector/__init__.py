"""`LevelSetDetector`: the estimator, its running state, and its refits."""
