"""Size limits, checked before anything large is allocated."""

from pymc_bias.common.errors import LimitError

MAX_COLUMNS = 100_000
MAX_DESIGN_VALUES = 500_000_000
MAX_DRAW_VALUES = 250_000_000
MAX_MODEL_COLUMNS = 5_000
MAX_MODELS = 20_000


def check_size(what: str, size: float, limit: int, remedy: str) -> None:
    if size > limit:
        raise LimitError(f"{what}: {size:,.0f} is past the limit of {limit:,}. {remedy}")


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
