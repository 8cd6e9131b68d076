import sys

from benchmark.data.cli import main

if __name__ == "__main__":
    sys.exit(main())
