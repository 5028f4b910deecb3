import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.xterm import Xterm  # noqa: E402


@pytest.fixture(scope="session")
def xterm():
    judge = Xterm()
    yield judge
    judge.close()
