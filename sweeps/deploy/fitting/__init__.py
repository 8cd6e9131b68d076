"""The two ways to fit a deployed model: a blend of estimators, or a sweep of networks."""
