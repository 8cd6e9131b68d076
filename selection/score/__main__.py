from sweeps.commands import forward

if __name__ == "__main__":
    forward("score")
