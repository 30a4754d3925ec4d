"""Gives every test the real binary, a private home, and an MPI that sortie can start."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from harness import ROOT, TOOLS, Cluster, Lab
from lab.faulty_disk import FaultyDisk, missing

FAULTY_DISK = pytest.StashKey()


def pytest_configure(config):
    """Makes one folder for all of xdist's processes. Unlike pytest's own, any user can enter it."""
    if "TESTS_PUBLIC_DIR" not in os.environ:
        folder = os.environ["TESTS_PUBLIC_DIR"] = tempfile.mkdtemp(prefix="sortie-tests-")
        os.chmod(folder, 0o755)
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture(scope="session")
def public_dir():
    return Path(os.environ["TESTS_PUBLIC_DIR"])


@pytest.fixture(scope="session")
def made_once(public_dir):
    """Returns the folder of a name. Only the first process to ask has to fill it."""

    def folder(name, fill):
        with open(public_dir / f"{name}.made", "a") as mark:
            fcntl.flock(mark, fcntl.LOCK_EX)
            if not os.fstat(mark.fileno()).st_size:
                fill(public_dir / name)
                mark.write("yes")
        return public_dir / name

    return folder


@pytest.fixture(scope="session")
def builder_environment():
    """The environment from before each test's private HOME, under which Go's caches are empty."""
    # For pip, 0 turns the isolation off, so that it takes the hatchling that is installed.
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PYTHON": sys.executable}
    return {**os.environ, **offline}


@pytest.fixture(scope="session")
def release(made_once, builder_environment):
    """The binaries and wheels that release/build makes."""

    def build(folder):
        command = [ROOT / "release/build", folder.name]
        subprocess.run(command, cwd=folder.parent, env=builder_environment, check=True)

    return made_once("a release", build)


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    """SORTIE_BINARY names one that is already built, such as one with the race detector."""
    if "SORTIE_BINARY" in os.environ:
        return Path(os.environ["SORTIE_BINARY"])
    path = tmp_path_factory.mktemp("bin") / "sortie"
    subprocess.run(
        ["go", "build", "-o", path, "./cmd/sortie"],
        cwd=ROOT,
        env={**os.environ, "CGO_ENABLED": "0"},
        check=True,
    )
    return path


@pytest.fixture(scope="session")
def mpich_libraries(tmp_path_factory):
    """Gives Debian's MPICH the name that mpi4py's wheel is linked against."""
    directory = tmp_path_factory.mktemp("lib")
    for library in Path("/usr/lib").glob("*/libmpich.so.12"):
        (directory / "libmpi.so.12").symlink_to(library)
        break
    return directory


@pytest.fixture(scope="session")
def product(binary):
    """Puts the binary and the package where every process finds them, until the last teardown."""
    # A shell's background job or nohup ignores these, and so would all that the tests start.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in signal.SIGHUP, signal.SIGQUIT:
        signal.signal(number, signal.SIG_DFL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(binary.parent), prepend=os.pathsep)
        patch.setenv("PYTHONPATH", str(ROOT / "python"))
        yield


@pytest.fixture(autouse=True)
def private_environment(product, binary, mpich_libraries, tmp_path_factory, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("SORTIE_", "SLURM_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SORTIE_BINARY", str(binary))
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("MPI4PY_LIBMPI", "libmpich.so.12")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(mpich_libraries), prepend=os.pathsep)
    monkeypatch.setenv("UCX_MEM_EVENTS", "n")  # ranks start faster


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """A standing cluster that is not yet up. The test runs in tmp_path."""
    monkeypatch.chdir(tmp_path)
    standing = Cluster(tmp_path / "cluster")
    yield standing
    standing.close()


@pytest.fixture
def faulty_disk(request, public_dir):
    """A mounted FaultyDisk. Ask for it before whatever lives on it, so that it goes last."""
    if reason := missing():
        pytest.skip(reason)
    with FaultyDisk(Path(tempfile.mkdtemp(dir=public_dir))) as disk:
        disk.path.parent.chmod(0o755)
        request.node.stash[FAULTY_DISK] = disk
        yield disk


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Ends a disk's faults before the teardown of any fixture, which would hang on them."""
    try:
        return (yield)
    finally:
        if disk := item.stash.get(FAULTY_DISK, None):
            disk.heal()


def pytest_generate_tests(metafunc):
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if "lab" in metafunc.fixturenames and "every_slurm" in marks and "one_slurm" not in marks:
        metafunc.parametrize("lab", Lab.SUITES, indirect=True, scope="module")


@pytest.fixture(scope="session")
def may_have_labs():
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        pytest.skip("the Slurm lab needs root on Debian")


@pytest.fixture(scope="module")
def lab(request, may_have_labs, public_dir):
    """Three nodes of 8 cores and 2 GPUs, new for each module, as tests may break them."""
    version = [request.param] if hasattr(request, "param") else []
    started = Lab(public_dir / f"lab-{os.getpid()}", *version)
    started.do("up")
    assert started.version in subprocess.check_output(
        [*started.on("login"), "sinfo", "-V"], text=True
    )
    yield started
    started.do("down")


@pytest.fixture(scope="session")
def mpi_program(tmp_path_factory):
    """Builds tests/programs/ranks.c with "mpich", "intel", "openmpi" or "openmpi5"."""
    directory = tmp_path_factory.mktemp("mpi")
    intel = TOOLS / "intel" / "lib"
    compilers = {
        "mpich": ["mpicc.mpich"],
        "openmpi": ["mpicc.openmpi"],
        "openmpi5": [TOOLS / "openmpi5/bin/mpicc"],
        # It has MPICH's ABI. An RPATH wins over the LD_LIBRARY_PATH that names MPICH's library so.
        "intel": ["mpicc.mpich", intel / "libmpi.so.12", f"-Wl,--disable-new-dtags,-rpath,{intel}"],
    }

    def build(mpi="mpich"):
        program, (compiler, *libraries) = directory / mpi, compilers[mpi]
        if not shutil.which(compiler) or (libraries and not libraries[0].exists()):
            pytest.skip(f"{mpi} is not installed")
        if not program.exists():
            command = [compiler, "-Wl,--as-needed", "-o", program, ROOT / "tests/programs/ranks.c"]
            subprocess.run([*command, *libraries], check=True, env={**os.environ, "OMPI_CC": "cc"})
        return program

    return build


@pytest.fixture
def pals(private_environment, tmp_path_factory, monkeypatch):
    """Puts a stand-in for the mpiexec of PALS on the PATH."""
    mpiexec = tmp_path_factory.mktemp("pals") / "mpiexec"
    mpiexec.write_text(f"#!{sys.executable} -IS\n{(ROOT / 'tests/programs/pals.py').read_text()}")
    mpiexec.chmod(0o755)
    monkeypatch.setenv("PATH", str(mpiexec.parent), prepend=os.pathsep)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With CI=true a test that cannot run is a failure, so that none is lost unnoticed."""
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"with CI=true a skip is a failure: {report.longrepr[-1]}"
    return report


def pytest_collection_modifyitems(items):
    """The files with labs wait the longest, so they start first when files run side by side."""
    items.sort(key=lambda item: item.path.parent.name not in ("slurm", "kubernetes"))


@pytest.fixture
def on_faulty_disk(faulty_disk, tmp_path, monkeypatch):
    """Like `cluster`. The test runs in tmp_path, which is on a sound disk."""
    monkeypatch.chdir(tmp_path)
    cluster = Cluster(faulty_disk.path / "cluster")
    yield cluster
    faulty_disk.heal()
    cluster.close()
