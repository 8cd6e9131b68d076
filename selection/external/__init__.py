"""What others made: their torch modules, their files of features and their sweeps."""
