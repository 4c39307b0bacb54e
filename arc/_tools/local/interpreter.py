"""Asking a Python environment what it has, so that a model's first command works."""

_LIBRARIES = (
    *("pandas", "polars", "numpy", "scipy", "sklearn", "statsmodels", "duckdb", "pyarrow"),
    *("matplotlib", "seaborn", "plotly", "PIL", "openpyxl", "xlrd", "xlsxwriter", "docx", "pptx"),
    *("pypdf", "pdfplumber", "fitz", "reportlab", "bs4", "lxml", "yaml", "requests"),
)
_PROBE = (
    "import sys; sys.path = [p for p in sys.path if p]\n"  # a folder of data is not a library
    "from importlib.util import find_spec\n"
    "print(sys.version.split()[0], *filter(find_spec, sys.argv[1:]))"
)


def probe_command(python: str) -> list[str]:
    return [python, "-c", _PROBE, *_LIBRARIES]


def describe_python(python: str, output: str | None) -> str:
    """`output` is what the probe printed, or None if it failed."""
    if not output or not output.strip():
        return f"`python` ({python}) does not start."
    version, *found = output.strip().splitlines()[-1].split()
    return (
        f"`python` is {python}, version {version}.\n"
        f"Its data and document libraries: {', '.join(found) or 'none of the common ones'}."
    )
