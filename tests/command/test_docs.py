"""The output that the docs show is what the command prints. MINIRT_UPDATE_DOCS=1 rewrites it."""

import os
import re
import shlex

from support import ROOT

PAGE = ROOT / "docs/optimizer.md"


def test_the_optimizers_page_shows_real_output(minirt):
    def replay(match):
        words = [ROOT / word if "/" in word else word for word in shlex.split(match["arguments"])]
        return match["prompt"] + minirt(*words).stdout

    session = r"(?P<prompt>^\$ minirt (?P<arguments>.*)\n)((?!\$ |```).*\n)*"
    current, count = re.subn(session, replay, PAGE.read_text(), flags=re.MULTILINE)
    if os.environ.get("MINIRT_UPDATE_DOCS"):
        PAGE.write_text(current)
    assert count > 0
    assert PAGE.read_text() == current, "run this test with MINIRT_UPDATE_DOCS=1"
