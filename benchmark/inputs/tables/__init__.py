"""A table's rows and texts as a learner's inputs."""
