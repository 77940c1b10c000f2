import pytest

from .graphs import convert, saved


@pytest.fixture
def half(tmp_path):
    return lambda model, **options: convert(saved(model, tmp_path), **options)
