"""The manual points only to what exists, and its first example runs."""

import re
import subprocess

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_each_guarantee_names_tests_that_exist():
    sources = [*ROOT.glob("internal/**/*_test.go"), *ROOT.glob("tests/**/test_*.py")]
    defined = set(re.findall(r"(?:func|def) (\w+)\(", "".join(p.read_text() for p in sources)))
    rows = re.findall(
        r"^\| (?!Promise).* \| (.*) \|$", (ROOT / "docs/reference/guarantees.md").read_text(), re.M
    )
    assert len(rows) > 30
    for row in rows:
        assert set(re.findall(r"\w+", row)) <= defined, row


def test_the_readme_leads_to_every_page():
    linked = {ROOT / path for path in re.findall(r"\((docs/[^)#]+)", PAGES[0].read_text())}
    assert set(PAGES[1:]) - linked == set()


def test_the_architecture_names_every_folder_and_only_paths_that_exist():
    named = set(re.findall(r"`([\w./]+)`", (ROOT / "docs/internals/architecture.md").read_text()))
    assert {folder.name for folder in (ROOT / "internal").iterdir()} <= named
    paths = [name for name in named if "/" in name and not name.endswith("/")]
    roots = [ROOT / "internal", ROOT / "python/sortie"]
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in [
        *PAGES,
        ROOT / "CONTRIBUTING.md",
        ROOT / "CHANGELOG.md",
        *ROOT.glob("examples/**/*.md"),
    ]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert not broken, "\n".join(broken)


def test_the_readmes_first_example_runs():
    command = re.search(r"```sh\n(.*)\n", PAGES[0].read_text())[1]
    command = command.replace("go run ./cmd/sortie", "sortie")  # the binary is built already
    done = subprocess.run(command, shell=True, cwd=ROOT, check=True, capture_output=True, text=True)
    assert sorted(done.stdout.splitlines()) == sorted(
        f"{page.read_text().count(chr(10))} {page.relative_to(ROOT)}" for page in PAGES[1:]
    )
