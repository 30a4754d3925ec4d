"""--dir HOST:DIR. The laptop is the lab's login host, and the cluster is on its nodes."""

import contextlib
import json
import os
import pty
import re
import select
import signal
import stat
import subprocess
import sys
import tempfile
import termios
from pathlib import Path

import pytest

from harness import Cluster, alive, gated, lines, processes_with, sortie, wait_until

PORT = 2200
PASSWORD = "second-factor"
HOSTS = """
Host hpc asking
    HostName node1
Host hpc-other-login
    HostName node2
Host hpc hpc-other-login asking
    Port {port}
Host asking
    PubkeyAuthentication no
Host behind-asking
    HostName node3
    ProxyJump asking
Host shared
    HostName node1
    ControlMaster auto
    ControlPath ${{XDG_RUNTIME_DIR}}/own
    ControlPersist 1m
Host inner
    HostName node3
    ProxyJump node2
"""


class Laptop(Cluster):
    """Names a new directory under node1's home, and starts with no connection."""

    def __init__(self, ssh_hosts, name):
        super().__init__(f"hpc:{name}", ssh_hosts.prefix)
        self.ssh_hosts, self.name, self.home = ssh_hosts, name, ssh_hosts.home("node1")
        self.there = Cluster(self.home / name, ssh_hosts.lab.on("node1"))
        self.earlier = 0
        self.earlier = self.logins()

    def logins(self, word="Accepted"):
        return (self.ssh_hosts.dir / "node1.log").read_text().count(word) - self.earlier

    def ssh_processes(self):
        """A shared connection has written its socket's path over its arguments."""
        found = []
        for pid in processes_with(os.environ["XDG_RUNTIME_DIR"]):
            with contextlib.suppress(OSError):  # it may have exited meanwhile
                if os.readlink(f"/proc/{pid}/exe").endswith("/ssh"):
                    found.append(pid)
        return found

    def relays(self):
        return set(processes_with("/sortie\0relay")) & set(processes_with(f"{self.home}/.cache"))

    def drop_link(self):
        """Resets the TCP connection from the far end, by killing the sshd that serves it."""
        listing = [*self.ssh_hosts.lab.on("node1"), "ss", "-Htnp", f"sport = :{PORT}"]
        sockets = subprocess.check_output(listing, text=True)
        os.kill(int(sockets.partition("pid=")[2].partition(",")[0]), signal.SIGKILL)

    def python(self, text):
        Path("program.py").write_text(f"import os, sys, sortie\nDIR = {self.dir!r}\n{text}")
        return [*self.prefix, sys.executable, "program.py"]

    def close(self):
        for process in self.started:
            process.kill()
            process.communicate()
        for pid in self.ssh_processes():
            os.kill(pid, signal.SIGTERM)
        self.there.close()


class Terminal:
    """Runs a command as a shell would, in front on a terminal of its own."""

    def __init__(self, prefix, *command):
        self.master, self.slave = pty.openpty()
        command = [*prefix, "setsid", "--ctty", "--wait", *command]
        self.process = subprocess.Popen(
            command, stdin=self.slave, stdout=self.slave, stderr=self.slave
        )
        self.shown, self.cursor = "", 0

    def expect(self, text):
        while text not in self.shown[self.cursor :]:
            assert select.select([self.master], [], [], 60)[0], self.shown
            self.shown += os.read(self.master, 4096).decode()
        self.cursor = self.shown.index(text, self.cursor) + len(text)

    def type(self, text):
        os.write(self.master, text.encode())

    def echoes(self):
        return bool(termios.tcgetattr(self.slave)[3] & termios.ECHO)


def read_until(stream, text):
    seen = ""
    while text not in seen:
        assert select.select([stream], [], [], 60)[0], seen
        more = os.read(stream.fileno(), 4096)
        assert more, seen
        seen += more.decode()
    return seen


@pytest.fixture(scope="module")
def site(ssh_hosts):
    """Two login nodes that forbid forwarding, print banners, and have no sortie."""
    home = ssh_hosts.home("node1")
    (home / ".bashrc").write_text("printf 'Welcome, with no newline'\n")
    modules = ssh_hosts.dir / "modules"
    modules.mkdir()
    (modules / f"python3.{sys.version_info[1]}").symlink_to(sys.executable)
    (home / ".bash_profile").write_text(
        f"echo Quota\nexport SITE=hpc PATH={modules}:$PATH\numask 027\nulimit -Ss 9000\n"
    )
    (ssh_hosts.home("node2") / ".login").write_text("setenv SITE csh\numask 007\n")
    (ssh_hosts.dir / "banner").write_text("Authorised use only\n")
    hashed = subprocess.check_output(["openssl", "passwd", "-6", PASSWORD], text=True).strip()
    (ssh_hosts.dir / "shadow").write_text(f"root:{hashed}:::::::\n")
    ssh_hosts.shell("node1", f"mount -n --bind {ssh_hosts.dir}/shadow /etc/shadow")
    settings = ["DisableForwarding=yes", "PermitRootLogin=yes", f"Banner={ssh_hosts.dir}/banner"]
    for node in ("node1", "node2"):
        ssh_hosts.start_sshd(node, "-p", str(PORT), *(f"-o{each}" for each in settings))
    config = ssh_hosts.home("login") / ".ssh" / "config"
    config.write_text(HOSTS.format(port=PORT) + config.read_text())
    return ssh_hosts


@pytest.fixture
def laptop(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SSH_ASKPASS", raising=False)
    for name in ("gate", "starts"):
        (site.home("node1") / name).unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as runtime:  # a socket's path must be short
        monkeypatch.setenv("XDG_RUNTIME_DIR", runtime)
        made = Laptop(site, tmp_path.name)
        yield made
        made.close()


def test_a_day_of_commands_takes_one_login(laptop, monkeypatch):
    together = [laptop.start("status") for _ in range(3)]
    for process in together:
        assert f"`sortie up --dir {laptop.dir}`" in process.communicate()[1]
    assert "no server is running" in laptop("run", "true", code=1).stderr
    assert f"the cluster in {laptop.dir} is up, with its server on node1" in laptop("up").stdout

    monkeypatch.setenv("SORTIE_DIR", laptop.dir)
    monkeypatch.setenv("LAPTOP", "secret")
    (laptop.home / "only-there").write_text("#!/bin/sh\necho $1 $SITE $LAPTOP $PWD\nsortie -v >&2")
    (laptop.home / "only-there").chmod(0o755)
    Path("items").write_text("a\nb\n")
    words = ["--keep-order", "--each-line", "items", "./only-there", "{}"]
    ran = sortie("run", *words, prefix=laptop.prefix)
    assert ran.stdout == f"a hpc {laptop.home}\nb hpc {laptop.home}\n"
    assert "Welcome" not in ran.stderr
    assert "Authorised" not in ran.stderr

    job = laptop.submit("--shell", "echo kept; exit 7")
    laptop("wait", job, code=7)
    assert [worker["host"] for worker in laptop.json("workers")] == ["node1"]
    for command in ("worker", "doctor"):
        assert "another host" in laptop(command, code=2).stderr

    key = json.loads((laptop.there.dir / "access.json").read_text())["key"]
    assert not processes_with(key)
    private = Path(os.environ["XDG_RUNTIME_DIR"], "sortie-0")
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    for place in (private, Path.home(), laptop.ssh_hosts.home("login"), Path.cwd()):
        assert not [p for p in place.rglob("*") if p.is_file() and key in p.read_text()]

    assert "is down" in laptop("down").stdout
    assert laptop("logs", job).stdout == "kept\n"
    assert laptop.logins() == 1
    wait_until(lambda: not laptop.relays())


def test_a_task_has_the_laptops_input_and_the_settings_of_the_login(laptop):
    laptop.there("up")
    show = "echo $(wc -l) $(umask) $(ulimit -s)"
    assert laptop("run", "--shell", show, input="x\n" * 10**6).stdout == "1000000 0027 9000\n"
    in_csh = ["--dir", f"hpc-other-login:{laptop.there.dir}", "--shell", "umask"]
    assert sortie("run", *in_csh, prefix=laptop.prefix).stdout == "0007\n"


def test_commands_ride_through_a_dropped_link_and_a_restart(laptop):
    laptop("up")
    run = laptop.start("run", *gated("echo before", "echo after"))
    read_until(run.stdout, "before")
    wait, logs = laptop.start("wait", "1"), laptop.start("logs", "1", "0", "--follow")
    read_until(logs.stdout, "before")
    wait_until(lambda: len(laptop.relays()) == 3)

    laptop.drop_link()
    for process in (run, logs):
        read_until(process.stderr, "the link to hpc is back")
    laptop.there.kill_server()
    read_until(wait.stderr, f"sortie up --dir {laptop.dir}")
    (laptop.home / "gate").touch()
    laptop("up")

    assert [p.communicate()[0] for p in (run, logs, wait)] == ["after\n", "after\n", ""]
    assert [p.returncode for p in (run, logs, wait)] == [0, 0, 0]
    assert len(lines(laptop.home / "starts")) == 1
    assert laptop.logins() == 2


def test_a_silent_link_is_explained_and_costs_no_login(laptop):
    laptop("up")
    run = laptop.start("run", *gated("echo before", "echo after"))
    read_until(run.stdout, "before")
    laptop.ssh_hosts.lab.do("cut", "login", "eth0")
    try:
        (laptop.home / "gate").touch()
        read_until(run.stderr, "the link to hpc is slow or silent")
    finally:
        laptop.ssh_hosts.lab.do("mend", "login", "eth0")
    assert (run.communicate()[0], run.returncode) == ("after\n", 0)
    assert laptop.logins() == 1


def test_ctrl_c_cancels_the_job_of_a_run_that_logged_in(laptop):
    laptop.there("up")
    terminal = Terminal(laptop.prefix, "sortie", "run", "--dir", f"asking:{laptop.name}", *gated())
    terminal.expect("Authorised use only")
    terminal.expect("password: ")
    terminal.type(PASSWORD + "\n")
    pid = int(wait_until(lambda: lines(laptop.home / "starts"))[0].split()[1])
    terminal.type("\x03")
    terminal.expect(f"sortie run --resume --dir asking:{laptop.name}")
    assert terminal.process.wait() == 130
    assert not alive(pid)
    assert PASSWORD not in terminal.shown
    sortie("status", "--dir", f"asking:{laptop.name}", prefix=laptop.prefix)
    assert laptop.logins() == 1


def test_no_password_is_tried_that_the_user_did_not_type(laptop):
    failures = laptop.logins("Failed password")
    for where in ("asking:", "behind-asking:"):
        process = Cluster(where, laptop.prefix).start("status")
        assert f"from a terminal with `sortie status --dir {where}`" in process.communicate()[1]

    terminal = Terminal(laptop.prefix, "sortie", "status", "--dir", "asking:")
    terminal.expect("password: ")
    assert not terminal.echoes()
    terminal.type("\x03")
    assert terminal.process.wait() != 0
    assert terminal.echoes()
    wait_until(lambda: not laptop.ssh_processes())
    assert laptop.logins("Failed password") == failures


def test_with_no_terminal_a_dropped_link_waits_for_the_next_login(laptop):
    laptop.there("up")
    laptop.dir = f"asking:{laptop.name}"

    def log_in():
        terminal = Terminal(laptop.prefix, "sortie", "status", "--dir", laptop.dir)
        terminal.expect("password: ")
        terminal.type(PASSWORD + "\n")
        assert terminal.process.wait() == 0

    log_in()
    run = laptop.start("run", *gated("echo before", "echo after"))
    read_until(run.stdout, "before")
    laptop.drop_link()
    read_until(run.stderr, "log in from a terminal")
    (laptop.home / "gate").touch()
    log_in()
    assert (run.communicate()[0], run.returncode) == ("after\n", 0)
    assert laptop.logins() == 2


def test_a_connection_that_the_user_has_opened_is_shared(laptop):
    laptop.ssh_hosts.shell("login", "ssh -nT shared true")
    assert "no server is running" in Cluster("shared:", laptop.prefix)("status", code=1).stderr
    assert laptop.logins() == 1


def test_futures_ride_through_a_dropped_link_with_prompts_on_the_terminal(laptop):
    laptop.there("up")
    laptop.dir = f"asking:{laptop.there.dir}"
    program = laptop.python("""
def work(data):
    import time
    open("starts", "a").write("started\\n")
    while not os.path.exists("gate"):
        time.sleep(0.02)
    return data[::-1], os.getcwd(), os.environ["SITE"], sys.executable

data = os.urandom(20_000_000)
with sortie.Executor(dir=DIR, name="long") as pool:
    back, *where = pool.submit(work, data).result()
    print("got", back == data[::-1], *where)
print("collected", sortie.collect("long", dir=DIR)[0].result()[2])
""")
    terminal = Terminal(laptop.prefix, *program[len(laptop.prefix) :])
    terminal.expect("password: ")
    terminal.type(PASSWORD + "\n")
    wait_until(lambda: lines(laptop.home / "starts"))
    laptop.drop_link()
    terminal.expect("the link to asking has dropped")
    terminal.expect("password: ")
    (laptop.home / "gate").touch()
    terminal.type(PASSWORD + "\n")
    terminal.expect(f"got True {laptop.home} hpc {laptop.ssh_hosts.dir}/modules/python3.")
    terminal.expect("collected hpc")
    assert terminal.process.wait() == 0
    assert len(lines(laptop.home / "starts")) == 1
    assert laptop.logins() == 2


def test_an_executor_with_an_endpoint_config_starts_the_cluster(laptop):
    for environment in ("activated", "named"):
        (laptop.home / environment).mkdir()
        (laptop.home / environment / f"python3.{sys.version_info[1]}").symlink_to(sys.executable)
    Path("endpoint.yaml").write_text("""
engine:
  type: GlobusComputeEngine
  provider:
    type: LocalProvider
    worker_init: export PATH=$HOME/activated:$PATH
""")
    program = laptop.python("""
for python in (None, f"~/named/python3.{sys.version_info[1]}"):
    with sortie.Executor(dir=DIR, site="endpoint.yaml", python=python) as pool:
        print(os.path.dirname(pool.submit(lambda: sys.executable).result()))
""")
    done = subprocess.run(program, capture_output=True, text=True, timeout=60, check=False)
    assert done.stdout.split() == [f"{laptop.home}/activated", f"{laptop.home}/named"], done.stderr
    assert done.stderr.count(f"stays up until `sortie down --dir {laptop.dir}`") == 1
    assert laptop.logins() == 1

    laptop("down")
    Path("endpoint.yaml").rename(laptop.home / "there.yaml")
    assert "on neither machine" in laptop("up", "--site", "endpoint.yaml", code=2).stderr
    laptop("up", "--site", "there.yaml")
    laptop.there("up", "--site", laptop.home / "there.yaml")


def test_a_module_beside_the_script_travels_to_the_cluster(laptop):
    laptop("up", "--local-cpus", 1)
    Path("beside.py").write_text("def where(): return __file__")
    program = laptop.python("""
import beside
os.remove("beside.py")  # the lab's hosts share their files
with sortie.Executor(dir=DIR, python=sys.executable) as pool:
    print(pool.submit(beside.where).result())
""")
    assert "/modules-" in subprocess.check_output(program, text=True, timeout=60)


def test_a_globus_config_fills_in_a_template_that_is_only_over_there(laptop):
    variables = "{WORD: {{ word }}, MAJOR: {{ user_runtime.python.version_tuple[0] }} }"
    (laptop.home / "site.j2").write_text(f"pools: {{a: {{provider: local, env: {variables} }}}}")
    program = laptop.python("""
from sortie.globus import Executor
for config in ({"word": "hi", "queue": "debug"}, {"word": "hi"}):
    where = {"dir": DIR, "site": "site.j2", "python": sys.executable}
    with Executor(user_endpoint_config=config, **where) as gce:
        print(*gce.map(os.getenv, ["WORD", "MAJOR"]))
""")
    done = subprocess.run(program, capture_output=True, text=True, timeout=60, check=False)
    assert done.stdout == "hi 3\nhi 3\n", done.stderr
    assert "queue of user_endpoint_config has no effect" in done.stderr
    assert laptop.logins() == 1


def test_another_login_node_a_jump_host_and_csh(laptop):
    laptop("up")
    other = Cluster(f"hpc-other-login:{laptop.there.dir}", laptop.prefix)
    assert "already up, with its server on node1" in other("up").stdout
    assert other("run", "--shell", "echo $SITE $HOSTNAME").stdout == "csh node1\n"
    assert "is down" in Cluster(f"inner:{laptop.there.dir}", laptop.prefix)("down").stdout


def test_a_host_of_another_architecture_uses_its_own_sortie(laptop, binary):
    foreign = Cluster(f"foreign:{laptop.there.dir}", laptop.prefix)
    assert "is aarch64" in foreign("status", code=1).stderr
    (laptop.ssh_hosts.home("node3") / ".profile").write_text(f"PATH={binary.parent}:$PATH\n")
    assert "no server is running" in foreign("status", code=1).stderr


def test_a_host_that_is_not_there_and_a_local_path_with_a_colon(laptop):
    failed = sortie("status", "--dir", "unplugged:x", prefix=laptop.prefix, code=1)
    assert "Connection refused" in failed.stderr
    assert "not a host" in sortie("run", "--dir=-oProxyCommand=x:y", "true", code=2).stderr
    sortie("run", "--dir", "./12:30", "true")
    sortie("wait", "--dir", "12:30", "1")


# A service whose page is the files of its directory.
SERVE_FILES = [
    "--service",
    "--shell",
    'echo "http://$(hostname):$SORTIE_PORT/note?x=1 its files" > $SORTIE_PAGES; '
    f"echo served > note; exec {sys.executable} -m http.server $SORTIE_PORT",
]


def fetch(laptop, url):
    """What a browser on the laptop gets, or nothing."""
    curl = [*laptop.prefix, "curl", "--silent", "--fail", "--location", "--max-time", "60", url]
    return subprocess.run(curl, capture_output=True, text=True, check=False).stdout


def server_behind(laptop, url):
    return json.loads(fetch(laptop, url.replace("/?", "/v1/server?")) or "{}")


@pytest.mark.parametrize(
    ("server", "launcher", "way"),
    [
        ("node1", "", "root@node1"),
        ("node3", "", "-J root@node1 root@node3"),
        ("node3", "srun -w node3", "-J root@node1 root@node3"),
    ],
    ids=["on the login node", "on a compute node", "asked there"],
)
def test_the_printed_ssh_line_leads_to_the_dashboard_and_to_pages(
    laptop, tmp_path, server, launcher, way
):
    laptop.there = there = Cluster(tmp_path / "cluster", laptop.ssh_hosts.lab.on(server))
    there("up")
    there("address", there.submit(*SERVE_FILES))
    variables = f"PATH=$PATH SLURM_CONF={laptop.ssh_hosts.lab.dir}/etc/slurm.conf"
    ask = f"{variables} {launcher} sortie dashboard --json --dir {there.dir}"
    login = [*laptop.prefix, "sh", "-c", f'ssh -T node1 "{ask}"']
    printed = subprocess.check_output(login, stdin=subprocess.DEVNULL, text=True)
    found = json.loads(printed[printed.index("{") :])
    assert re.sub(r"-L \S+ ", "", found["ssh"]) == f"ssh -N {way}"
    assert not fetch(laptop, found["url"])

    tunnel = [*laptop.prefix, "sh", "-c", f"exec {found['ssh']}"]
    laptop.started.append(subprocess.Popen(tunnel, stdin=subprocess.DEVNULL))
    assert "<html" in wait_until(lambda: fetch(laptop, found["url"]))
    assert server_behind(laptop, found["url"])["host"] == server
    (page,) = found["pages"]
    assert wait_until(lambda: fetch(laptop, page["url"])) == "served\n"


def test_dashboard_opens_the_tunnel_and_the_browser_itself(laptop, monkeypatch):
    """The server is on another login node than the one that ssh leads to."""
    laptop.there = there = Cluster(laptop.there.dir, laptop.ssh_hosts.lab.on("node2"))
    there("up")
    Path("browser").write_text(
        '#!/bin/sh\necho "$@" > arguments; curl -sL "$2" > part; mv part page\n'
    )
    Path("browser").chmod(0o755)
    monkeypatch.setenv("BROWSER", "absent:./browser --new-tab %s")
    watching = laptop.start("dashboard")
    url = re.search(r"http://\S+", read_until(watching.stdout, "token="))[0]
    assert "<html" in wait_until(lambda: Path("page").exists() and Path("page").read_text())
    assert url.partition("token=")[2] not in Path("arguments").read_text()
    door = Path("arguments").read_text().split()[1]
    as_nobody = ["setpriv", "--reuid=65534", "curl", "-s", door]
    assert "Open the link" in subprocess.check_output([*laptop.prefix, *as_nobody], text=True)
    assert not fetch(laptop, url.partition("?")[0])

    job = there.submit(*SERVE_FILES)
    page = re.search(r"http://\S+", read_until(watching.stdout, "x=1"))[0]
    assert fetch(laptop, page) == "served\n"
    cancel = ["curl", "-sfX", "POST", url.replace("/?", f"/v1/jobs/{job}/cancel?")]
    subprocess.run([*laptop.prefix, *cancel], check=True, capture_output=True)
    there.await_count(job, "canceled", 1)

    there("down")
    assert not server_behind(laptop, url)
    there("up")
    assert server_behind(laptop, url)["epoch"] == 2
    assert laptop.logins() == 1
    os.killpg(watching.pid, signal.SIGINT)
    assert watching.wait(60) == 0
    assert not fetch(laptop, url)


def test_an_executor_behind_ssh_serves_the_dashboard_on_the_laptop(laptop):
    laptop("up")
    program = laptop.python(
        "import urllib.request\n"
        "with sortie.Executor(dir=DIR) as pool:\n"
        "    url, page = pool.dashboard(), pool._repr_html_()\n"
        "    assert url in page and 'ssh' not in page, page\n"
        "    print(urllib.request.urlopen(url.replace('/?', '/v1/server?')).read().decode())\n"
    )
    assert json.loads(subprocess.check_output(program))["host"] == "node1"
