import re

import pytest

import embercube as ec
from embercube.study.file import public

STUDY = """[[fires]]
path = "fires.gpkg"
[labels]
margin_m = 900
[descriptors.fuel]
source = "raster"
path = "fuel/{fire}.tif"
"""


def load(tmp_path, text):
    (tmp_path / "mine.toml").write_bytes(text.encode())
    return ec.load_study(tmp_path / "mine.toml")


def test_paths_are_relative_to_the_file_as_windows_saves_it(tmp_path):
    study = load(tmp_path, "\ufeff" + STUDY.replace("\n", "\r\n"))
    assert (study.name, study.labels.burned, study.water) == ("mine", 5000, None)
    assert study.descriptors["fuel"].path == str(tmp_path / "fuel/{fire}.tif")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("margin_m", "margin", r"labels.margin: unknown key. Did you mean 'margin_m'\?"),
        ("[labels]", "[Labels]", "Labels: unknown key. Did you mean 'labels'"),
        ('path = "fires.gpkg"', 'path = "a"\nname_colum = "N"', r"fires\[1\].name_colum: .* 'name_column'"),
        ('path = "fuel', 'pth = "fuel', "descriptors.fuel.pth: unknown key. Did you mean 'path'"),
        ('"raster"', '"sentinel-2"', "descriptors.fuel: there is no source .* Did you mean 'sentinel2'"),
        ("source =", "sorce =", "Did you mean 'source'"),
        ("[[fires]]", "[fires]", "double brackets"),
        ("900", "400", r"margin_m \(400\) must exceed exclusion_m"),
        ("900", '"far"', "labels.margin_m: .*number.*'far'"),
        ("900", "nan", "labels.margin_m: .*finite"),
        ("900", "1,5", "not valid TOML.*line 4"),
        ("descriptors.fuel", "descriptors.label", "'label' is taken"),
        ("descriptors.fuel", 'descriptors."../x"', "cannot name a descriptor"),
        (
            "[labels]",
            '[combinations]\nall = ["fuel", "ful"]\n[labels]',
            "no descriptor 'ful'. Did you mean 'fuel'",
        ),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_remedy(tmp_path, old, new, message):
    with pytest.raises(ec.InputError, match=message) as refusal:
        load(tmp_path, STUDY.replace(old, new))
    assert "mine.toml" in str(refusal.value)


def test_the_water_mask_comes_from_the_mirror_that_the_study_names(tmp_path):
    water = load(tmp_path, STUDY + '[descriptors.cover]\nsource = "worldcover"\nroot = "mirror"').water
    assert (water.root, water.edition) == (str(tmp_path / "mirror"), "any")


def test_recorded_settings_hold_no_token(tmp_path):
    study = load(tmp_path, STUDY.replace("fuel/{fire}.tif", "https://me:secret@example.org/a.tif?sig=secret"))
    assert public(study)["descriptors"]["fuel"]["path"] == "https://example.org/a.tif"


def test_choices_are_taken_in_any_letter_case(tmp_path):
    text = STUDY.replace(
        "[labels]", 'role = "pair"\ndate_order = "dmy"\n[map]\nlearner = "lightgbm"\n[labels]'
    )
    text += '[descriptors.cover]\nsource = "worldcover"\nedition = "any"\n'
    shouted = re.sub('"(pair|dmy|lightgbm|raster|worldcover|any)"', lambda word: word[0].upper(), text)
    assert load(tmp_path, shouted) == load(tmp_path, text)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("margin_m = ", "margin_m\xa0= ", "line 4.*no-break space.*plain"),
        ("[labels]", "\u200b[labels]", "line 3.*zero width space"),
        ('"raster"', "“raster”", "line 6.*curly quotes"),
        ('"raster"', '"raster”', "line 6.*curly quotes"),
        ('"raster"', "raster  # “a”", "Text needs quotes"),
    ],
)
def test_a_word_processors_character_is_named(tmp_path, old, new, cause):
    with pytest.raises(ec.InputError, match=cause):
        load(tmp_path, STUDY.replace(old, new))
