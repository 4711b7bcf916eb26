"""Take report.png: the top of the demo's report, in headless Chromium.

    python docs/images/report.py [RUN]

It runs `emfs demo` unless it is given the demo's folder. CHROMIUM names another browser.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

WIDTH, HEIGHT = 1180, 1400
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars"
)


def screenshot(page: Path, picture: Path, width: int, height: int) -> None:
    browser = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if browser is None:
        sys.exit("Install chromium, or name another browser in CHROMIUM.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [browser, *FLAGS.split(), f"--user-data-dir={profile}"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            command.append("--no-sandbox")
        command += [f"--window-size={width},{height}", f"--screenshot={picture}", page.as_uri()]
        subprocess.run(command, check=True, capture_output=True, timeout=120)


def top_of(page: Image.Image) -> Image.Image:
    """Down to the gap under the section after the verdict, however tall the page's top is."""
    background, was_white = page.getpixel((0, 0)), 0
    for y in range(page.height):
        colour = page.getpixel((30, y))
        if colour == background and was_white > 400:
            return page.crop((0, 0, page.width, y + 12))
        was_white = 0 if colour == background else was_white + 1
    return page


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = Path(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/demo").absolute()
        if len(sys.argv) == 1:
            subprocess.run([sys.executable, "-m", "emfs_dask", "demo", "-o", run], check=True)
        screenshot(run / "report.html", Path(folder, "page.png"), WIDTH, HEIGHT)
        with Image.open(Path(folder, "page.png")) as page:
            top = top_of(page.convert("RGB")).quantize(256, Image.Quantize.FASTOCTREE)
        top.save(Path(__file__).with_suffix(".png"), optimize=True)


if __name__ == "__main__":
    main()
