"""`python -m handfm` is the `handfm` command."""

import sys

from handfm.cli import main

if __name__ == "__main__":
    sys.exit(main())
