import pytest

#: For a test that compares the `device` with the CPU, and so would learn nothing from the CPU itself.
on_accelerators = pytest.mark.parametrize("device", ["cuda", "mps"], indirect=True)


def slow_except(cases, *quick):
    """The cases of a costly test, of which `make test` runs the `quick` ones, and `make test-slow` the rest."""
    assert all(case in cases for case in quick)
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]
