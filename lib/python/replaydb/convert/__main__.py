"""Runs the converter as `python -m replaydb.convert`."""

import sys

from replaydb.convert import main

if __name__ == "__main__":
    sys.exit(main())
