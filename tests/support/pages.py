"""Use a report or a map's page in a browser as a reader would, and check what it shows."""

import csv
import io
import json
import math
import re
import shutil
import subprocess

import numpy as np
import pytest
import rasterio
from PIL import Image, ImageColor
from pyproj import Transformer

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
    # The browser still calls its maker now and then. With no proxy and no name resolved, nothing is sent.
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"),
]


def ready(page):
    page.wait_for_function("() => !document.querySelector('.viewer[aria-busy=true]')")


def choose_fire(page, name):
    page.select_option(".choice", label=name)
    ready(page)


def current_map(page):
    return page.evaluate(
        """() => {
            const maps = JSON.parse(document.querySelector('.viewer script').textContent);
            const {size, step, pixelM} = maps[document.querySelector('.choice')?.selectedIndex ?? 0];
            return {size, step, pixelM};
        }"""
    )


def view(page):
    """The left, top, width and height of the view, in the map's pixels."""
    return np.array(page.locator(".overlays").first.get_attribute("viewBox").split(), float)


def frame_box(page):
    frame = page.locator(".frame").first
    frame.evaluate("frame => frame.scrollIntoView({block: 'center'})")
    return np.array([frame.bounding_box()[key] for key in ("x", "y", "width", "height")])


def readout(page):
    """The x, y and the latitude, longitude that are shown, and the values by layer."""
    degrees, metres, values = page.evaluate(
        """() => [...['.degrees', '.metres'].map(name => document.querySelector(name).textContent),
            [...document.querySelectorAll('.values div')]
                .map(row => [...row.children].map(e => e.textContent))]"""
    )
    angles = [float(n) * (-1 if side in "SW" else 1) for n, side in re.findall(r"([\d.]+)° (\w)", degrees)]
    return tuple(map(float, re.findall(r"[xy] (-?\d+)", metres))), angles, dict(values)


def check_values(page, layers, places=12):
    """Point around the map. `layers` holds each title's GeoTIFF, band, and function from value to text."""
    box, pointed = frame_box(page), []
    for share in np.random.default_rng(0).uniform(0.3, 0.7, (places, 2)):
        pointer = np.round(box[:2] + share * box[2:])
        page.mouse.move(*pointer)
        pointed.append(((pointer - box[:2]) / box[2:], *readout(page)))
    shares, points, angles, values = zip(*pointed, strict=True)
    for title, (path, band, text) in layers.items():
        with rasterio.open(path) as file:
            assert [own[title] for own in values] == [text(own[0]) for own in file.sample(points, band)]
            assert len({own[title] for own in values}) > 1 or not title.startswith("Score")
            lon, lat = Transformer.from_crs(file.crs, 4326, always_xy=True).transform(*np.transpose(points))
            pixels = (np.array(points) - [file.bounds.left, file.bounds.top]) / [file.res[0], -file.res[1]]
    assert np.array(angles) == pytest.approx(np.column_stack([lat, lon]), abs=1e-4)
    # The pixel that is named lies under the pointer. A fire's GeoTIFF has padding to its north and west.
    assert np.ptp(pixels - np.array(shares) * view(page)[2:], axis=0).max() <= current_map(page)["step"] + 0.5
    return zip(points, values, strict=True)


def score_text(value):
    return "no value" if np.isnan(value) else f"{round(float(value) * 100) / 100:.2f}"


def check_area_values(page, folder):
    names = ["no value", "very low", "low", "moderate", "high", "very high"]
    like = {0: "unlike the training pixels", 1: "like the training pixels", 255: "no value"}
    pointed = check_values(
        page,
        {
            "Score": (folder / "score.tif", 1, score_text),
            "Applicability": (folder / "applicability.tif", 1, like.get),
        },
    )
    with rasterio.open(folder / "classes.tif") as classes, rasterio.open(folder / "non_burnable.tif") as mask:
        for point, own in pointed:
            (code,), (masked,) = (next(file.sample([point])) for file in (classes, mask))
            assert own["Class"] == ("non-burnable" if masked == 1 else names[code])


def check_fire_values(page, out, maps):
    """`maps` are the rows of one fire in the table of that name."""
    choose_fire(page, maps["fire"].iloc[0])
    rows = list(maps.itertuples())
    check_values(page, {f"Score from {r.descriptor}": (out / r.path, int(r.band), score_text) for r in rows})
    pane = page.locator(".pane").first
    pane.locator("select").select_option(f"Score from {rows[0].descriptor}")
    with rasterio.open(out / rows[0].path) as file:
        scores = file.read(int(rows[0].band))
    legend = pane.locator(".legend").text_content()
    assert f"from {np.nanmin(scores):.2f} to {np.nanmax(scores):.2f}" in legend
    assert "≤" in legend and "≥" in legend and "no value" in legend


def check_back(page, link):
    """Choose another fire, layer and view, follow a link, and come back."""

    def shown():
        menus = [menu.input_value() for menu in page.locator(".viewer select").all()]
        picture = page.locator("canvas").first.evaluate("canvas => canvas.toDataURL()")
        return menus, picture, view(page).tolist(), page.locator(".overlays").first.inner_html()

    first = shown()
    if page.locator(".choice").count():
        choose_fire(page, page.locator(".choice option").last.text_content())
    page.locator(".pane select").first.select_option(index=1)
    page.locator(".switches input").first.click()
    page.click(".zoom-in")
    page.locator("nav a").last.click()
    chosen = shown()
    assert all(before != after for before, after in zip(first, chosen, strict=True))
    page.locator(link).first.click()
    page.wait_for_url(re.compile(r"\.(png|txt)$"))
    page.go_back()
    ready(page)
    assert shown() == chosen


def download(page, table):
    with page.expect_download() as event:
        table.locator(".download").click()
    return list(csv.reader(io.StringIO(event.value.path().read_text(encoding="utf-8-sig"))))


def check_table(page, table, heading):
    """Sort a table by a column of numbers with the keyboard, and download it."""
    table.evaluate("table => { if (table.closest('details')) table.closest('details').open = true }")
    column = table.locator("th").all_text_contents().index(heading)
    table.locator(".scroll").focus()
    for key in ["Tab"] * (column + 1) + ["Enter"] * 2:
        page.keyboard.press(key)
    shown = table.locator("tr").evaluate_all("rows => rows.map(r => [...r.cells].map(c => c.textContent))")
    numbers = [float(row[column].replace(",", "")) for row in shown[1:] if row[column] != "–"]
    assert len(set(numbers)) > 1 and numbers == sorted(numbers, reverse=True)
    saved = download(page, table)
    assert [[cell.removeprefix("'").replace(",", "") or "–" for cell in row] for row in saved] == [
        [cell.replace(",", "") or "–" for cell in row] for row in shown
    ]
    return saved


def check_print(page, folder):
    """Print to A4 without backgrounds, measure the scale bar and find the legend. Return each page's text."""
    if not shutil.which("pdftoppm"):
        pytest.skip("pdftoppm is not on PATH")
    # The picture gives way to a plain colour, so that other colours can only be the legend's.
    page.add_style_tag(
        content="""canvas { object-position: -9999px 0; background: #0ff } .scale { border-color: #f0f }
        .pane + .pane, .overlays, .bars, .charts, .beside, .position, img, .chip { visibility: hidden }"""
    )
    page.pdf(path=folder / "page.pdf", format="A4")
    run = subprocess.run(["pdftotext", "-layout", folder / "page.pdf", "-"], capture_output=True, check=True)
    sheets = run.stdout.decode().split("\f")[:-1]
    headings = set(page.locator("h2, h3").all_text_contents())
    for sheet in sheets:
        *_, last, _number = filter(None, map(str.strip, sheet.splitlines()))
        assert last not in headings
    number = str(next(n for n, sheet in enumerate(sheets, 1) if re.search("is shown|square shows", sheet)))
    command = ["pdftoppm", "-r", "150", "-f", number, "-l", number, folder / "page.pdf"]
    sheet = np.asarray(Image.open(io.BytesIO(subprocess.run(command, capture_output=True).stdout)), int)

    def width_of(colour, tolerance=0):
        columns = np.flatnonzero(
            (abs(sheet - ImageColor.getrgb(colour)).max(axis=2) <= tolerance).any(axis=0)
        )
        return np.ptp(columns) + 1

    shown = current_map(page)
    length, unit = page.locator(".scale").first.text_content().split()
    printed = math.ceil(shown["size"][0] / shown["step"]) * shown["step"] * shown["pixelM"]
    printed *= width_of("#f0f") / width_of("#0ff")
    assert printed == pytest.approx(float(length) * (1000 if unit == "km" else 1), rel=0.03)
    legend = page.locator(".legend").first.inner_html()
    colours = re.findall(r"#\w{6}|rgb\(.*?\)", legend)
    assert len(colours) > 5 and all(width_of(colour, 12) for colour in colours)

    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})  # A4 less its margins.
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("document.documentElement.scrollWidth") <= 688
    return sheets


def check_phone(page):
    """The page is 390 pixels wide, with touch."""
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    for width in page.locator(".experiment img").evaluate_all("all => all.map(image => image.width)"):
        assert width / 7.2 * 7.5 / 72 >= 10  # Letters of 7.5 points, in a figure of 7.2 inches.
    box, whole, touch = frame_box(page), view(page), page.context.new_cdp_session(page)
    assert 0 <= page.locator("nav").bounding_box()["y"] < 5
    x, y = box[:2] + box[2:] / 2

    def swipe(*moves):
        for number, fingers in enumerate([*moves, []]):
            kind = "touchStart" if not number else "touchMove" if fingers else "touchEnd"
            points = [{"x": x + right, "y": y + down} for right, down in fingers]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    before = readout(page)
    page.touchscreen.tap(x + 30, y + 30)
    page.wait_for_function(
        "old => !document.querySelector('.metres').textContent.includes(old)", arg=f"{before[0][0]:.0f}"
    )
    swipe(*([(-gap, 0), (gap, 0)] for gap in (40, 60, 80)))
    page.wait_for_function("() => new Promise(requestAnimationFrame)")
    near, top = view(page), page.evaluate("scrollY")
    assert near[2] == pytest.approx(whole[2] / 2, rel=0.02)
    swipe(*([(0, -up)] for up in (0, 40, 80, 120)))
    page.wait_for_function("top => scrollY > top + 50", arg=top)
    assert view(page) == pytest.approx(near)


def check_report(page, scratch):
    """Sort, download, print and go back."""
    header, first, *_ = check_table(page, page.locator("#scores .table").first, "held-out AUC")
    assert "{" not in page.locator("#settings").text_content()
    check_back(page, "a[href$='.png']")
    page.click(".reset")
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = false)")
    text = "".join(check_print(page, scratch))
    assert re.search(f"{first[1]} .*{first[header.index('held-out AUC')]}", text)
    assert "Side of a block" in text and "Made-up scars per fire" in text


def check_map_page(page, folder, scratch):
    """Read the first screen, point, sort, download, go back and print."""
    own, forest = json.loads((folder / "map.json").read_text())["backtest_summary"][:2]
    assert (folder / "index.html").stat().st_size < 25e6
    for part in ("#record", ".frame", ".legend .swatch"):
        box = page.locator(part).first.bounding_box()
        assert box["y"] + box["height"] < page.viewport_size["height"]
    first = page.locator(".findings").inner_text()
    assert "AUC" not in first and "very high class" in first
    assert re.search(
        rf"method\s+{own['fire_auc']:.0%}\s+The usual random forest\s+{forest['fire_auc']:.0%}", first
    )
    for link in page.locator("a").evaluate_all("all => all.map(a => a.getAttribute('href'))"):
        assert page.locator(link).count() == 1 if link[0] == "#" else (folder / link).is_file()
    check_area_values(page, folder)
    check_table(page, page.locator("#backtest .table").last, "burned (ha)")
    check_back(page, "a[href='README.txt']")
    page.click(".reset")
    page.locator(".pane select").select_option("Class")
    sheets = check_print(page, scratch)
    assert len(sheets) <= 5 and "non-burnable" in sheets[0]
