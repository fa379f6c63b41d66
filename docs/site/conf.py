"""Sphinx's settings. Its source directory is the repository, so the pages keep their own links."""

import re
from pathlib import Path

from sphinx.application import Sphinx

import relight

project = "Relight"
extensions = ["myst_parser", "sphinx.ext.autodoc", "breathe"]
root_doc = "docs/site/contents"
include_patterns = [
    "README.md",
    "CONTRIBUTING.md",
    "docs",
    "docs/*.md",
    "docs/site",
    "docs/site/*.rst",
]
default_role = "code"
myst_heading_anchors = 3

autodoc_member_order = "bysource"
autodoc_default_options = {"members": True, "undoc-members": True}
breathe_projects = {"relight": Path(__file__).parents[2] / "build/docs/xml"}
breathe_default_project = "relight"
breathe_show_include = False

html_theme = "furo"
html_title = "Relight"
html_copy_source = False
html_show_copyright = False
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_extra_path = ["index.html"]
toc_object_entries_show_parents = "hide"
maximum_signature_line_length = 88

# The API pages are ordered by topic, so each new name or header needs a line there.
_site = Path(__file__).parent
_listed = re.findall(r":: ([\w./]+)", "".join(page.read_text() for page in _site.glob("*-api.rst")))
_include = _site.parents[1] / "include"
_headers = {str(path.relative_to(_include)) for path in _include.rglob("*.hpp")}
_headers -= {"relight/relight.hpp", "relight/torch.hpp"}
if _missing := {*relight.__all__, *_headers} - {*_listed, "integrations"}:
    raise ValueError(f"the API pages lack {sorted(_missing)}")


def _drop_generated_docstring(
    _app: Sphinx, what: str, _name: str, obj: type, _options: object, lines: list[str]
) -> None:
    """A dataclass without a docstring gets its signature as one, which its fields would repeat."""
    if what == "class" and lines and lines[0].startswith(f"{obj.__name__}("):
        lines.clear()


def _show_public_parts(_app: Sphinx, _page: str, source: list[str]) -> None:
    """Breathe would list a header's private members too, and has no setting for all headers."""
    parts = (
        "briefdescription detaileddescription innernamespace public-type public-attrib "
        "public-static-attrib public-func public-static-func innerclass enum typedef var func"
    )
    source[0] = re.sub(r"(?m)^\.\. doxygenfile:: .*", rf"\g<0>\n   :sections: {parts}", source[0])


def setup(app: Sphinx) -> None:
    app.connect("source-read", _show_public_parts)
    app.connect("autodoc-process-docstring", _drop_generated_docstring)
