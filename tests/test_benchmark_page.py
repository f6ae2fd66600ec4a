import re

import embercube as ec
from benchmarks.page import PAGE, names, with_table
from embercube.cli import COMMANDS

FOLDER = PAGE.parents[1] / "benchmarks"


def test_every_benchmark_has_one_table():
    runnable = [
        file.stem for file in FOLDER.glob("*.py") if '__name__ == "__main__"' in file.read_text("utf-8")
    ]
    assert sorted(names(PAGE.read_text("utf-8"))) == sorted(runnable)


def test_every_command_and_public_function_has_a_time():
    timed = set(re.findall(r"^\| `(embercube \w+|ec\.\w+)", PAGE.read_text("utf-8"), re.MULTILINE))
    functions = set(ec.__all__) - {"InputError", "SourceError", "Result"}
    assert timed == {f"embercube {name}" for name in COMMANDS} | {f"ec.{name}" for name in functions}


def test_a_table_is_replaced_and_the_rest_of_the_page_kept():
    page = (
        "<!-- python -m benchmarks a -->\n\n| old |\n\nText\n\n<!-- python -m benchmarks b -->\n\n| kept |\n"
    )
    new = with_table(page, "a", [r"| new \1 |"])
    assert "old" not in new
    assert new.endswith("| new \\1 |\n\nText\n\n<!-- python -m benchmarks b -->\n\n| kept |\n")
    assert with_table(new, "a", [r"| new \1 |"]) == new
