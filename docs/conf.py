"""Sphinx's settings, for `make docs`."""

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

project = html_title = "facealign-jax"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3
default_role, autodoc_typehints, autodoc_preserve_defaults, napoleon_use_ivar = "code", "none", True, True
napoleon_attr_annotations = False
add_module_names, viewcode_follow_imported_members = False, True
html_theme, html_math_renderer, html_show_copyright = "furo", "mathml", False


def write_mathml(writer: HTML5Translator, node: nodes.Element) -> None:
    mathml = tex2mathml(node.astext(), as_block=(is_block := isinstance(node, nodes.math_block)))
    writer.body.append(f"<p>{mathml}</p>" if is_block else mathml)
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    # Browsers draw MathML themselves, so the site loads no script from anywhere else.
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
