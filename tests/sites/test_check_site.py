"""`sortie check` on site files, and the examples."""

import re

import pytest

from harness import ROOT, sortie

EXAMPLES = ROOT / "examples" / "sites"
ASKED = {
    "anvil": ["#SBATCH --partition=wholenode", "#SBATCH --exclusive"],
    "aurora": ["#PBS -l filesystems=home:flare", "export PALS_PMI=pmix", "launch all"],
    "delta": ["#SBATCH --account=abcd-delta-cpu", "#SBATCH --gpus-per-node=1", "#SBATCH --mem=56g"],
    "expanse": ["#SBATCH --cpus-per-task=128", "#SBATCH --mem=0", "--partition=gpu-shared"],
    "frontera": ["#SBATCH --nodes=2", "#SBATCH --time=120"],
    "frontier": ["#SBATCH --nodes=16", "max_mpi_tasks_per_block"],
    "jetsons": ["# ---- pool nano ----", "--label=board=orin"],
    "kubernetes": ["python:3.13-slim", "claimName: data"],
    "perlmutter": ["#SBATCH --constraint=gpu", "#SBATCH --qos=regular", "--gpus-per-node=4"],
    "polaris": ["#PBS -q debug", "ngpus=4:system=polaris", "filesystems=home:eagle", "launch all"],
}
CONFIG = """\
display_name: Mine
engine:
  type: GlobusComputeEngine
  provider:
    type: SlurmProvider
    account: {{ account }}
    walltime: 1:00:00
"""


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.iterdir()))
def test_an_example_asks_for_what_its_site_needs(name):
    done = sortie("check", "--script", EXAMPLES / f"{name}.yaml")
    assert done.stderr == ""
    for text in ASKED[name]:
        assert text in done.stdout


def test_the_manuals_site_files_are_sound():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/how-to/*.md"))
    snippets = re.findall(r"```yaml\n(.*?)```", manual, re.S)
    site_files = [text for text in snippets if re.search(r"^(pools|engine):", text, re.M)]
    assert len(site_files) > 10
    for text in site_files:
        assert "stdin is valid" in sortie("check", "-", input=text).stdout


def test_notes_come_before_the_summary():
    assert sortie("check", "-", "--set", "account=0123", input=CONFIG).stdout.splitlines() == [
        "stdin:1: display_name has no effect: it is for the Globus Compute service",
        "stdin is valid: 1 pool",
        "  default: slurm, 0 to 1 block of 1 whole node, walltime 1h, idle 2m, "
        "lost tasks do not run again, but interrupted ones do",
    ]


def test_convert_prints_only_the_native_file():
    done = sortie("check", "-", "--set", "account=0123", "--convert", input=CONFIG)
    assert "display_name has no effect" in done.stderr
    assert done.stdout.splitlines() == [
        "pools:",
        "  default:",
        "    provider: slurm",
        '    account: "0123"',
        '    walltime: "1:00:00"',
        "    exclusive: true",
        "    idle: 120s",
        "    lost_retries: 0",
        "    rerun_interrupted: true",
    ]


@pytest.mark.parametrize(
    ("text", "flags", "fault"),
    [
        (CONFIG, [], "stdin:6: {{ account }} has no value"),
        (CONFIG, ["--set", "account"], "give NAME=VALUE"),
        (CONFIG, ["--set", 'account=a"b'], "cannot go in a batch script"),
        (CONFIG, ["--script", "--convert"], "give one at a time"),
        ("pools:\n\ta: {}\n", [], "stdin:2: this is not valid YAML"),
        ("pool:\n  a: {provider: local}\n", [], "did you mean pools?"),
        ("steps: {engine: {run: 'true'}}\n", ["--script"], "are for site files"),
    ],
)
def test_bad_input_exits_2_with_its_cause(text, flags, fault):
    assert fault in sortie("check", "-", *flags, input=text, code=2).stderr


@pytest.mark.parametrize("line", ["address: 127.0.0.1", "address: localhost", "interface: lo"])
def test_loopback_is_remarked_on_where_nodes_are_other_hosts(line):
    for provider, remarked in (("slurm", True), ("local", False)):
        text = f"{line}\npools: {{p: {{provider: {provider}, walltime: 1h}}}}\n"
        said = sortie("check", "-", input=text).stdout
        assert ("cannot be reached from other nodes" in said) == remarked


def test_a_default_in_a_template_holds_only_where_it_is_written():
    text = CONFIG.replace("{{ account }}", "{{ a|default(1) }}") + "{% if a == 2 %}{% endif %}\n"
    fault = sortie("check", "-", input=text, code=2).stderr
    assert "stdin:8: {{ a }} has no value here, as a default holds only where" in fault
