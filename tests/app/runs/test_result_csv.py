import numpy as np
import pandas as pd

from embercube.runs import output


def test_a_table_written_in_parts_reads_back_whole_with_its_formulas_disarmed(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "CSV_ROWS", 2)
    table = pd.DataFrame(
        {
            "fire": pd.Categorical(["=1+1", 'Évia, "north"', "two\nlines"]),
            "note": ["a", None, "b"],
            "auc": [1 / 3, np.nan, 1e-20],
            "converged": [True, False, True],
        }
    )
    output.Output.of(tmp_path).write_csv("table.csv", table)
    expected = table.assign(fire=["'=1+1", *table["fire"][1:]])
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "table.csv"), expected)

    output.Output.of(tmp_path).write_csv("empty.csv", table[:0])
    assert list(pd.read_csv(tmp_path / "empty.csv")) == list(table)
