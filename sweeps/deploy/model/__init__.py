"""A model as a folder of its own, which predicts without its sweep or a download.

Fitting makes a `saved_model.Model` through `building` or `from_runs`. `folder` writes and reads its
files. It predicts through `blend` if it is a table's estimators, or else `network_predictor`.
"""
