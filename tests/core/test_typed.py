"""Values as people type them."""

from datetime import timedelta

import pytest

from sagaflow import InvalidValue
from sagaflow.core.text.times import read_duration


@pytest.mark.parametrize("text", ["6M", " 6 M "])
def test_a_capital_m_is_not_taken_for_minutes(text):
    with pytest.raises(InvalidValue, match="minutes or months"):
        read_duration(text)


@pytest.mark.parametrize("text", ["6m", "6 MIN", "6 Minutes", "0.1H"])
def test_other_units_are_read_in_any_case(text):
    assert read_duration(text) == timedelta(minutes=6)
