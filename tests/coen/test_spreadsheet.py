import pytest

from coen.spreadsheet import quoted, unquoted

CHANGED = ["=1+1", " @SUM(A1)", "+49", "-x.jpg", "007", "1.10", "1e5", "1-2", "MARCH1", "TRUE"]


@pytest.mark.parametrize("text", [*CHANGED, "4006381333931", "12:30", "'007"])
def test_text_that_a_spreadsheet_would_run_or_change_is_quoted_and_comes_back(text):
    assert (quoted(text), unquoted(quoted(text))) == (f"'{text}", text)


@pytest.mark.parametrize("text", ["cat", "7", "0", "001.jpg", "9 mm", "'90s", "a=b", "marmot", ""])
def test_other_text_is_left_alone(text):
    assert quoted(text) == unquoted(text) == text
