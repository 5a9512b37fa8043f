"""The manual's examples print what it shows, its options exist, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def refresh(*arguments):
    command = [sys.executable, ROOT / "scripts/refresh_manual.py", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[] if page == PAGES[0] else [pytest.mark.slow])
        for page in PAGES
    ],
)
def test_examples_print_what_the_page_shows(page):
    """No page is left out: one whose examples need a package that is missing fails."""
    done = refresh("--check", page)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_example_is_in_a_block_that_is_never_run(page):
    blocks = re.findall(r"^( *(?:```|~~~).*)\n((?:.*\n)*?) *(?:```|~~~)$", page.read_text(), re.M)
    for fence, text in blocks:
        if fence not in ("```console", "```python"):
            assert fence in ("```", "```sh", "```text", "```toml", "```ini", "```yaml", "```json")
            assert not re.search(r"^(\$|>>>) |^from stream_cluster", text, re.MULTILINE), text


def test_the_page_of_options_is_up_to_date():
    done = refresh("--check", ROOT / "docs/options.md")
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_stale_output_is_noticed_and_replaced(tmp_path):
    template = (
        "```console\n$ python scripts/example_data.py\n...\n$ echo 1.5\n{}\n```\n\n"
        "```python\nprint('three')\n```\n\n```text\n{}\n```\n"
    )
    page = tmp_path / "page.md"
    page.write_text(template.format("1.6", "four"))
    done = refresh("--check", page)
    assert done.returncode == 1 and "+1.5" in done.stdout and "+three" in done.stdout
    refresh(page)
    assert page.read_text() == template.format("1.5", "three")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_name_real_options(page):
    """This covers the commands that cannot be run here, such as those that never end."""
    option = r"(?<![\w-])--[a-z-]+"
    known = {"--version", *re.findall(option, (ROOT / "docs/options.md").read_text())}
    for command in re.findall(r"stream-cluster (?:\\\n|[^`|\n])*", page.read_text()):
        assert set(re.findall(option, command)) <= known, command


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert linked == {page.name for page in PAGES[1:]}
