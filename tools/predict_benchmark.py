"""`fsp predict` beside a plain transformers script, on the same model and photos, each with an empty cache.

PHOTOS is a folder of class folders. Two photos of each of five classes are the examples. Phone-sized photos
are made by enlarging some of the others to 12 million pixels.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from PIL import Image

from fewshot_sp.runs.tables import as_markdown

from timing import timed

PHONE = (4000, 3000)


def benchmark(photos: Path, counts: list[int], phone_counts: list[int], script_limit: int) -> None:
    table: list[list[object]] = [
        ["photos", "process", "call", "peak GB", "again", "script's process", "its call", "its GB", "ratios"]
    ]
    with tempfile.TemporaryDirectory() as scratch:
        support, files = Path(scratch, "support"), sorted(photos.glob("*/*"))
        for folder in sorted(photos.iterdir())[:5]:
            (support / folder.name).mkdir(parents=True)
            for file in sorted(folder.iterdir())[:2]:
                shutil.copy(file, support / folder.name)
                files.remove(file)
        for count, size in [
            *((count, None) for count in counts),
            *((count, PHONE) for count in phone_counts),
        ]:
            title = f"{count:,}" + " phone-sized" * bool(size)
            (queries := Path(scratch, title)).mkdir()
            for number, file in enumerate(files[:count]):
                photo = Image.open(file).convert("RGB")
                photo.resize(size or photo.size, Image.Resampling.BILINEAR).save(
                    queries / f"{number}.jpg", quality=92
                )
            cache = Path(scratch, f"cache of {title}")
            ours, again = (
                timed("timing.py", 0, "predict", "--support", support, queries, cache=cache) for _ in range(2)
            )
            row: list[object] = [title, ours.seconds, ours.report["call"], ours.peak_gb, again.seconds]
            if count <= script_limit:
                plain = timed("transformers_script.py", support, queries, cache=cache)
                ratios = (
                    f"{plain.seconds / ours.seconds:.1f}× / {plain.report['call'] / ours.report['call']:.1f}×"
                )
                row += [plain.seconds, plain.report["call"], plain.peak_gb, ratios]
            table.append(row + [None] * (len(table[0]) - len(row)))
    print(as_markdown(table))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--counts", type=int, nargs="*", default=[20, 200, 2000])
    parser.add_argument("--phone-counts", type=int, nargs="*", default=[20, 200])
    parser.add_argument("--script-limit", type=int, default=2000, help="the most photos that the script gets")
    benchmark(**vars(parser.parse_args()))
