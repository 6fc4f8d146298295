"""`python -m fastelrl`"""

import sys

from fastelrl.cli import main

if __name__ == "__main__":
    sys.exit(main())
