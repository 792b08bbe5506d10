"""Installs learn2learn 0.2.0 on Python 3.11 and later. First install the `learn2learn` extra.

Its source release ships C files from an old Cython, which no longer compile. This makes them afresh.
"""

import subprocess
import sys
import tarfile
import tempfile
from importlib.util import find_spec
from pathlib import Path

VERSION = "0.2.0"


def python(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True)


def main() -> None:
    if find_spec("learn2learn"):
        print("learn2learn is already installed.")
        return
    alone = ("--no-deps", "--no-build-isolation")  # Its other requirements serve reinforcement learning.
    with tempfile.TemporaryDirectory() as folder:
        python("pip", "download", *alone, "--dest", folder, f"learn2learn=={VERSION}")
        with tarfile.open(Path(folder, f"learn2learn-{VERSION}.tar.gz")) as archive:
            archive.extractall(folder, filter="data")
        source = Path(folder, f"learn2learn-{VERSION}")
        python("cython", "-3", "--force", *source.glob("learn2learn/data/*.pyx"))
        python("pip", "install", *alone, source)


if __name__ == "__main__":
    main()
