"""Runs the swath command, and leaves the CPU seconds of its own threads in the file `cpu`."""

import sys
import time
from pathlib import Path

from swath.cli.main import main

report = Path("cpu").absolute()
status = main()
report.write_text(str(time.process_time()))
sys.exit(status)
