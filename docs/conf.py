from importlib import metadata
from pathlib import Path
from shutil import copytree

project = "toast"
author = copyright = "the toast developers"
release = metadata.version("toast-deconv")

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
default_role = "literal"
autodoc_typehints = "none"
napoleon_use_rtype = False
napoleon_custom_sections = [("Returns", "Notes")]  # prose and a list of fields, not "name : type"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # the tests execute the notebooks

# Sphinx reads only what lies below this folder.
copytree(Path(__file__).parents[1] / "tutorials", Path(__file__).parent / "tutorials", dirs_exist_ok=True)
