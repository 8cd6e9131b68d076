"""The step of a deploy that trains the model. It returns a `FitResult`, by one of two routes.

A table gets a blend of estimators: `blend` runs the `trials`, whose members are scored by
`cross_validation` and combined by `weighting`. Images, and tables whose settings name a network,
get a sweep: see `networks`.
"""
