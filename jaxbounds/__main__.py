"""Makes `python -m jaxbounds` the command."""

import sys

from jaxbounds.cli import main

if __name__ == "__main__":
    sys.exit(main())
