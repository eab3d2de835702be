"""The examples in the docs run, and print what the docs say."""

import doctest
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    found = {str(page.relative_to(ROOT)): pattern.findall(page.read_text()) for page in PAGES}
    return [pytest.param(texts, id=name) for name, texts in found.items() if texts]


@pytest.mark.parametrize("texts", blocks("pycon"))
def test_python_examples(texts):
    test = doctest.DocTestParser().get_doctest("\n".join(texts), {}, "docs", None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted > 0
    assert failed == 0


@pytest.mark.parametrize("texts", blocks("c"))
def test_c_examples(texts, build, tmp_path):
    """Each is a program, whose last comment holds its output."""
    for text in texts:
        program = tmp_path / "example"
        flags = [f"-I{ROOT / 'include'}", build / "librowfold.a", "-lm", "-ldl", "-pthread"]
        subprocess.run(
            ["cc", "-xc", "-", "-xnone", *flags, "-o", program], input=text, text=True, check=True
        )
        promised = re.findall(r"/\* (.*?) \*/", text, re.DOTALL)[-1]
        assert subprocess.check_output([program], text=True).split() == promised.split()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page, *link.partition("#")[::2])
        for page in [*PAGES, ROOT / "CHANGELOG.md"]
        for link in re.findall(r"\]\(([\w./#-]+)\)", page.read_text())
    ]
    assert len(links) > 100
    for page, path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), (page, path)
        assert not anchor or anchor in anchors(target), (page, path, anchor)
