"""This module makes `python -m swath` the same as `swath`."""

import sys

from swath.cli.main import main

sys.exit(main())
