"""The operator page says what the importer does."""

from qcompile.quantizer import limits
from qcompile.quantizer.importer.convert import CONVERTERS
from tests.quantizer.importer.manual import PAGE, refreshed


def test_the_page_is_up_to_date():
    page = PAGE.read_text()
    assert page == refreshed(page), "run: python -m tests.quantizer.importer.manual"


def test_the_operators_that_are_listed_are_those_that_have_a_converter():
    assert limits.OPERATORS - {"Constant", "Shape", "Size", "If"} == CONVERTERS.keys()
