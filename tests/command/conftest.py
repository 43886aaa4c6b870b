import subprocess
from pathlib import Path

import pytest
from harness import Tessera


def pytest_addoption(parser):
    default = Path(__file__).parents[2] / "build" / "bin"
    parser.addoption("--bin", type=Path, default=default, help="the folder with the programs")


@pytest.fixture
def tessera(request, tmp_path):
    """Runs commands on the CPU, in a folder of the test's own."""
    return Tessera(request.config.getoption("--bin").resolve(), tmp_path, "cpu")


@pytest.fixture(params=["cpu", "cuda"])
def on_each_device(request, tessera):
    """The same, and again on the emulated GPU."""
    if request.param == "cuda" and not (tessera.bin / "tessera-emulated").exists():
        pytest.skip("this build has no emulated GPU")
    tessera.device = request.param
    return tessera


@pytest.fixture(scope="module")
def prefix(request, tmp_path_factory):
    """An installed package that has been moved since."""
    folder = tmp_path_factory.mktemp("package")
    build = request.config.getoption("--bin").resolve().parent
    subprocess.run(["cmake", "--install", build, "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "moved")
