import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainer.capture.winch import read_winch_log
from trainer.errors import InputError
from trainer.io.tables import write_table
from trainer.shaft.verdict import Capsule


@given(
    separator=st.sampled_from(",;\t"),
    comma=st.booleans(),
    title=st.sampled_from(["", "Winch 2, time and depth\n\n", "\N{ZERO WIDTH NO-BREAK SPACE}"]),
    names=st.sampled_from([("time_s", "depth_m", 1000), ("Time (s)", "DEPTH [cm]", 10), ("time", "depth_ft", 304.8)]),
    order=st.sampled_from([1, -1]),
    ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_winch_logs_as_people_save_them(tmp_path_factory, separator, comma, title, names, order, ending):
    rows = [(f"{time:.2f}", f"{depth / names[2]:.9f}") for time, depth in ((0, -1.5), (0.5, 20), (1.25, 1300))]
    rows = [[f'"{cell.replace(".", ",")}"' if comma else cell for cell in row] for row in rows]
    path = tmp_path_factory.mktemp("log") / "winch.csv"
    path.write_bytes((title + ending.join(separator.join(row[::order]) for row in [names[:2], *rows])).encode())
    log = read_winch_log(path)
    np.testing.assert_allclose([log.times_s, log.depths_mm], [[0, 0.5, 1.25], [-1.5, 20, 1300]], atol=1e-5)
    assert np.isnan(log.depth_at(np.array([-1.0, 2.0]))).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time_s,depth\n0,0\n1,1\n", "known unit"),
        ("time_s,depth_m\n0,5,0,25\n1,5,0,50\n", "line 2"),
        ("time_s;depth_mm\n0;0\n1;1.234,5\n", "line 3"),
        ("0,0\n1,1\n", "no header"),
        ("time_s,depth_m\n", "fewer than two"),
    ],
)
def test_ambiguous_logs_are_refused(tmp_path, text, cause):
    (tmp_path / "winch.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_winch_log(tmp_path / "winch.csv")


def test_names_are_not_formulas_in_a_spreadsheet(tmp_path):
    write_table(tmp_path / "table.csv", {"name": ["=1+1", "a,b"], "value": [-2.5, np.nan]})
    assert (tmp_path / "table.csv").read_text() == 'name,value\n\'=1+1,-2.5\n"a,b",\n'


def test_capsule_sizes():
    assert Capsule.parse("540,5 X 1000 mm") == Capsule(540.5, 1000)
    for text in ("540", "0.54x1", "540x1,000", "nanx1000", "-540x1000"):
        with pytest.raises(InputError):
            Capsule.parse(text)
