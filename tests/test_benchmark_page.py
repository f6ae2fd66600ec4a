from benchmarks.page import PAGE, names, with_table

FOLDER = PAGE.parents[1] / "benchmarks"


def test_every_benchmark_has_one_table():
    sources = {file.stem: file.read_text("utf-8") for file in FOLDER.glob("*.py")}
    runnable = [name for name, text in sources.items() if '"__main__"' in text and "report(" in text]
    assert sorted(names(PAGE.read_text("utf-8"))) == sorted(runnable)


def test_a_table_is_replaced_and_the_rest_of_the_page_kept():
    page = (
        "<!-- python -m benchmarks a -->\n\n| old |\n\nText\n\n<!-- python -m benchmarks b -->\n\n| kept |\n"
    )
    new = with_table(page, "a", [r"| new \1 |"])
    assert "old" not in new
    assert new.endswith("| new \\1 |\n\nText\n\n<!-- python -m benchmarks b -->\n\n| kept |\n")
    assert with_table(new, "a", [r"| new \1 |"]) == new
