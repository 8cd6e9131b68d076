"""Deployment: everything that only `deploy`, `export`, `predict`, `check` and the estimators need.

`job` runs a deployment, `fitting` trains its model, `model` saves and runs it, and `card` says
how far to trust it.
"""
