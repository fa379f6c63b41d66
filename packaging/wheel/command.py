#!python
"""The wheel's `relight`. The program lies in the package, from where it finds its libraries.

auditwheel's own stand-in would miss a package from `pip install --user` or `--target`.
"""

import importlib.util
import os
import signal
import sys

if __name__ == "__main__":
    package = importlib.util.find_spec("relight")
    if package is None or package.origin is None:
        sys.exit(f"relight: {sys.executable} does not find the package; is it on PYTHONPATH?")
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(package.origin), "bin", "relight"), sys.argv)
