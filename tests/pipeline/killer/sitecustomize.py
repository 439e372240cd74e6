"""On PYTHONPATH, this kills `dvc repro` just before a stage renames a temporary path to its output.

Each stage command is killed once, and is appended to the file that KILLED_STAGES names.
"""

import os
import signal
import sys
from pathlib import Path


def kill_before_rename(event, arguments):
    if event == "os.rename" and ".partial" in str(arguments[0]) and ".partial" not in str(arguments[1]):
        with log_file.open("a") as file:
            print(command, file=file)
        os.killpg(os.getpgrp(), signal.SIGKILL)


command = " ".join(sys.orig_argv[1:])
log_file = Path(os.environ["KILLED_STAGES"])
if command.startswith("-m stages ") and command not in log_file.read_text().splitlines():
    sys.addaudithook(kill_before_rename)
