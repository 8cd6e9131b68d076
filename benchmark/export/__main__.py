import sys

from benchmark.export.cli import main

if __name__ == "__main__":
    sys.exit(main())
