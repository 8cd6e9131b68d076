def write_summary(x):
    pass
