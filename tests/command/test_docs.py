"""The docs name files that exist, and show real output, which MINIRT_UPDATE_DOCS=1 rewrites."""

import os
import re
import shlex

import pytest
from support import ROOT

PAGE = ROOT / "docs/optimizer.md"
# The changelog may name what is gone.
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
FOLDERS = ".ci api bench cmake core docs examples graph include kernels models optimizer python"
FOLDERS += " runtime tests tools"

on_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def spelled_out(path):
    """Expand a/b.{h,cpp} as a shell does."""
    if not (match := re.fullmatch(r"(.*?)\{(.*?)\}(.*)", path)):
        return [path]
    return [x for word in match[2].split(",") for x in spelled_out(match[1] + word + match[3])]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@on_each_page
def test_each_named_source_path_exists(page):
    pattern = rf"(?<![\w/.-])(?:{'|'.join(FOLDERS.split())})/(?:[\w./*-]|\{{[\w.,]+\}})*"
    named = {path.rstrip("./") for path in re.findall(pattern, page.read_text())}
    paths = [x for path in named for x in spelled_out(path) if not x.startswith("models/downloads")]
    assert [path for path in paths if not any(ROOT.glob(path))] == []


@on_each_page
def test_each_link_has_its_target(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), target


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
