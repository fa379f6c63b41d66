"""Sphinx's settings. Its source directory is the repository, so the pages keep their own links."""

from pathlib import Path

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

html_theme = "furo"
html_title = "Relight"
html_copy_source = False
html_show_copyright = False
html_extra_path = ["index.html"]
toc_object_entries_show_parents = "hide"
maximum_signature_line_length = 88
