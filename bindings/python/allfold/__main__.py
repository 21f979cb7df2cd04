"""The `allfold` command."""

import signal
import sys

from allfold import _native


def main() -> int:
    # Python's handler would only note Ctrl-C for later, and no Python runs until the command has ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_program([sys.executable, "-P", "-m", "allfold"], sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
