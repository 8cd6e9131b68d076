import sys

from sweeps.commands import main

sys.exit(main(["report", *sys.argv[1:]]))
