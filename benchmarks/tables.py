"""Copy the benchmarks' tables from figures/ into the docs: python -m benchmarks.tables"""

import re

from tests.helpers import ROOT

_TABLE = re.compile(r"<!-- (figures/\S+) -->\n(?:\|.*\n)*")


def with_tables(page):
    """A comment that names a table is followed by that table."""
    return _TABLE.sub(
        lambda match: f"<!-- {match[1]} -->\n{(ROOT / match[1]).read_text(encoding='utf-8')}", page
    )


def update_docs():
    for page in (ROOT / "docs").glob("*.md"):
        page.write_text(with_tables(page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    update_docs()
