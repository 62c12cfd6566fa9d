"""`python -m regie` is the `regie` command, also where that is not on `PATH`."""

import os
import signal
import subprocess
import sys

from ._binary import find

if __name__ == "__main__":
    command = [str(find()), *sys.argv[1:]]
    if sys.platform == "win32":
        # The console interrupts the child too, which needs time to stop.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)
