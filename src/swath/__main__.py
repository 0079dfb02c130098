import sys

from swath.cli.main import main

sys.exit(main())
