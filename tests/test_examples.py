"""The examples in the public classes' docstrings run as they are printed."""

import doctest

import pytest

import emfs_dask

PUBLIC = [name for name in emfs_dask.__all__ if name[0].isupper()]


@pytest.mark.parametrize("name", [*PUBLIC, "save"])
def test_the_docstrings_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {public: getattr(emfs_dask, public) for public in emfs_dask.__all__}
    example = doctest.DocTestParser().get_doctest(names[name].__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted >= 2
    assert failed == 0
