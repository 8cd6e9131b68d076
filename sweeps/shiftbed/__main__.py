import sys

from sweeps.commands import main

sys.exit(main())
