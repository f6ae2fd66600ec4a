from benchmarks.page import PAGE, names, with_table

FOLDER = PAGE.parents[1] / "benchmarks"


def test_every_benchmark_has_one_table():
    runnable = [
        file.stem for file in FOLDER.glob("*.py") if '__name__ == "__main__"' in file.read_text("utf-8")
    ]
    assert sorted(names(PAGE.read_text("utf-8"))) == sorted(runnable)


def test_a_table_is_replaced_and_the_rest_of_the_page_kept():
    page = (
        "<!-- python -m benchmarks a -->\n\n| old |\n\nText\n\n<!-- python -m benchmarks b -->\n\n| kept |\n"
    )
    new = with_table(page, "a", [r"| new \1 |"])
    assert "old" not in new
    assert new.endswith("| new \\1 |\n\nText\n\n<!-- python -m benchmarks b -->\n\n| kept |\n")
    assert with_table(new, "a", [r"| new \1 |"]) == new
