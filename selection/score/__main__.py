import sys

from selection.score.cli import main

if __name__ == "__main__":
    sys.exit(main())
