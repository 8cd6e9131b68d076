"""`make bench`: each piece of work beside a peer, in one run. docs/speed.md has the method."""
