"""Size limits, checked before anything large is allocated."""

from pymc_bias.common.errors import LimitError

# Terms are Python objects, and parsing more of them takes minutes.
MAX_COLUMNS = 100_000
# 4 GB of floats, so that a design and a working copy fit on an ordinary machine.
MAX_DESIGN_VALUES = 500_000_000
# 2 GB of floats; importance sampling holds several arrays of that size.
MAX_DRAW_VALUES = 250_000_000
# A fit factorises a columns × columns matrix, in time that grows with the cube.
MAX_MODEL_COLUMNS = 5_000
# Each model keeps its own result and table row; a search handles more without keeping them.
MAX_MODELS = 20_000


def check_size(what: str, size: float, limit: int, remedy: str) -> None:
    if size > limit:
        raise LimitError(f"{what}: {size:,.0f} is past the limit of {limit:,}. {remedy}")


def check_design_size(columns: int, n: int) -> None:
    check_size(
        f"Values in a design of {n:,} rows × {columns:,} columns",
        columns * n,
        MAX_DESIGN_VALUES,
        "Use fewer rows, terms or factor levels.",
    )


def check_draw_matrix(draws: int, width: int, remedy: str) -> None:
    """Refuse an array with one value for each draw and each row or column."""
    check_size(f"Values in {draws:,} draws × {width:,}", draws * width, MAX_DRAW_VALUES, remedy)


def check_model_width(columns: int) -> None:
    check_size(
        "Columns in one fitted model",
        columns,
        MAX_MODEL_COLUMNS,
        "Drop terms or merge rare levels, or let forward_search pick among them.",
    )


def check_model_count(models: int, n: int = 0) -> None:
    remedy = "Compare fewer at a time, or let forward_search pick among the terms."
    check_size("Models in one comparison", models, MAX_MODELS, remedy)
    check_size(f"Values in {models:,} models × {n:,} rows", models * n, MAX_DRAW_VALUES, remedy)
