import re

from harness import ROOT


def test_the_tutorial_prints_what_it_says(user):
    snippets = re.findall(
        r"```sh\n(.*?)```", (ROOT / "docs/getting-started/tutorial.md").read_text(), re.S
    )
    assert len(snippets) >= 10
    for text in snippets:
        assert user(text).stdout.splitlines() == re.findall("^#> (.*)", text, re.M)
