"""Run the command line as ``python -m bayesgem``."""

import sys

from bayesgem.cli import main

if __name__ == "__main__":
    sys.exit(main())
