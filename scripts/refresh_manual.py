"""Bring the manual up to date with the code: the examples' output, the options and the pictures.

With no PAGE it does everything, which needs the `benchmark` and `spark` extras, Java and Maven.
docs/topics.md is left as it is unless the packages that it names are installed.
"""

import argparse
import difflib
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

from manual_examples import SCRIPTS, with_fresh_output
from manual_options import options_page

ROOT = SCRIPTS.parent


def all_pages():
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if not find_spec("onnxruntime"):
        print("Leaving docs/topics.md as it is, since onnxruntime is not installed.")
        pages.remove(ROOT / "docs/topics.md")
    return pages


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", metavar="PAGE", nargs="*", type=Path)
    parser.add_argument("--check", action="store_true", help="only show what is out of date")
    options, is_stale = parser.parse_args(), False
    for page in options.pages or all_pages():
        old = page.read_text()
        new = options_page() if page.name == "options.md" else with_fresh_output(old)
        if new == old:
            continue
        is_stale = True
        if options.check:
            lines = difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=1)
            print(*lines, f"To update it: python scripts/refresh_manual.py {page}", sep="\n")
        else:
            page.write_text(new)
            print(f"Updated {page}. Check that its prose still fits the output.")
    if not (options.check or options.pages):
        for script in sorted(SCRIPTS.glob("draw_*.py")):
            runpy.run_path(str(script))
    sys.exit(options.check and is_stale)


if __name__ == "__main__":
    main()
