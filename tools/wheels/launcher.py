#!python
"""A self-contained wheel's `replaydb`. The program must lie beside its libraries, wherever pip has put those.

auditwheel's own launcher does not find it after `pip install --user`.
"""

import importlib.util
import os
import signal
import sys

package = importlib.util.find_spec("replaydb")  # which does not import it
signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would inherit that
os.execv(os.path.join(package.submodule_search_locations[0], "_command"), sys.argv)
