import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.driver import Driver  # noqa: E402
from tests.support.network import Network  # noqa: E402
from tests.support.sandbox import Sandbox  # noqa: E402
from tests.support.xterm import Xterm  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: starts no session")


def pytest_itemcollected(item):
    if "dpty" not in item.fixturenames:
        item.add_marker("quick")


@pytest.fixture
def dpty(tmp_path):
    """Fails the test if it leaves a process behind."""
    driver = Driver(tmp_path.resolve())
    yield driver
    driver.close()


@pytest.fixture
def sandbox(dpty):
    """Makes every command of `dpty` run where the real agents may."""
    box = Sandbox(dpty.home, dpty.project)
    dpty.prefix = box.enter
    dpty.env |= box.env | {"PATH": f"{box.path}:{dpty.env['PATH']}"}
    yield box
    dpty.prefix = []
    box.close()


@pytest.fixture
def network(dpty, tmp_path_factory):
    """Gives `dpty` an ssh that reaches only the hosts which the test adds."""
    network = Network(tmp_path_factory.mktemp("net").resolve(), dpty.bin)
    yield network
    network.close()


@pytest.fixture
def box(network):
    return network.host("box")


@pytest.fixture(scope="session")
def xterm():
    judge = Xterm()
    yield judge
    judge.close()
