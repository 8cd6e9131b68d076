"""Train one run. `learners.build_learner` chooses how, and `run.train_run` does it."""
