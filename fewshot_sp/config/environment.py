"""What the process's environment says, which is known without importing torch."""

import os


def is_one_of_many() -> bool:
    """Whether torchrun started this process beside others."""
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ["WORLD_SIZE"] != "1"
