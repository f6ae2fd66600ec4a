"""Follow the tutorials as a reader would, after `embercube demo`.

`make pictures` runs this module on the folder that holds a fresh `simulated-demo`, to remake docs/images from
what the tutorials write. That needs `chromium` on the path.
"""

import io
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

from embercube.cli import application
from tests.support import pages
from tests.support.manual import ROOT, TUTORIALS, working_in

PICTURES = {
    "map.png": "inputs/province/my-map/maps/province-2025/index.html",
    "drivers.png": "inputs/province/my-map/maps/province-2025/drivers.png",
    "report.png": "my-test/report.html",
    "valley.png": "valley.png",
}
"""Each picture in docs/images, and the file under `simulated-demo` that it shows."""
NUMBER = r"[-+]?\d+(?:\.\d+)?"


def follow(page, folder):
    """Take a page's blocks in order. A TOML block's first line names its file, and text is output."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    printed = ""
    with working_in(folder):
        for language, block in blocks:
            if language == "sh":
                printed = "".join(map(run_command, block.splitlines()))
            elif language == "toml":
                Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
            elif language == "python":
                exec(block, {})
            else:
                check_output(block, printed)


def run_command(line):
    program, *words = shlex.split(line)
    if program == "cd":
        os.chdir(*words)
    if program == "cd" or words == ["demo"]:
        return ""
    assert program == "embercube"
    done = CliRunner().invoke(application(), words, catch_exceptions=False)
    assert done.exit_code == 0, (line, done.output)
    return done.stdout


def check_output(shown, printed):
    """Each line shown must start a printed line. Its numbers may differ a little between machines."""
    for line in shown.splitlines():
        pattern = r"\s+".join(f"({NUMBER})".join(map(re.escape, re.split(NUMBER, w))) for w in line.split())
        found = re.search(f"^{pattern}", printed, re.MULTILINE)
        assert found, f"{line!r} is not in\n{printed}"
        expected = pytest.approx([float(number) for number in re.findall(NUMBER, line)], abs=0.03)
        assert [float(number) for number in found.groups()] == expected, printed


def first_screen(path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=pages.FLAGS)
        page = browser.new_page(offline=True, viewport={"width": 1200, "height": 800})
        page.goto(path.resolve().as_uri())
        pages.ready(page)
        return io.BytesIO(page.screenshot())


def remake_pictures(folder):
    for page in TUTORIALS:
        follow(page, folder)
    for name, made in PICTURES.items():
        path = folder / "simulated-demo" / made
        picture = Image.open(first_screen(path) if path.suffix == ".html" else path).convert("RGB")
        picture.thumbnail((1200, 1200))
        picture.quantize(128, Image.Quantize.FASTOCTREE).save(ROOT / "docs/images" / name, optimize=True)


if __name__ == "__main__":
    remake_pictures(Path(sys.argv[1]))
