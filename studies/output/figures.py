"""Render a study's plots as one figure."""

import io
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import matplotlib
import pandas as pd
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from noifi.core.errors import NoifiError
from studies.grid.declaration import Plot

# Labels must not be parsed as mathtext, and publishers require TrueType fonts in a PDF.
_STYLE: Any = {
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.formatter.use_mathtext": False,
}
# Omitting the version and the date makes the files reproducible.
_METADATA_BY_FORMAT = {"png": {"Software": None}, "pdf": {"CreationDate": None}}
_MAX_COLUMNS = 4
_MAX_MARKERS = 15
_MAX_UNROTATED_CHARACTERS = 45
_MIN_PANEL_INCHES = 3.8


class _Panel(NamedTuple):
    plot: Plot
    title: str
    data: pd.DataFrame
    hues: list
    """The hue values of all panels of `plot`, so that each value has the same colour in all of them."""


def render_figure(title: str, plots: list[Plot], tables: dict[str, pd.DataFrame]) -> dict[str, bytes]:
    """Draw `plots` from `tables`, and return the file contents under the keys `png` and `pdf`."""
    panels_by_plot = [list(_iter_panels(plot, tables)) for plot in plots]
    panels = [panel for group in panels_by_plot for panel in group]
    max_panel_count = max(map(len, panels_by_plot))
    column_count = min(_MAX_COLUMNS, max_panel_count if max_panel_count > 1 else len(panels))
    row_count = math.ceil(len(panels) / column_count)
    with matplotlib.rc_context(_STYLE):
        panel_width = max(map(_compute_panel_width, panels))
        size = (max(7, panel_width * column_count + 1), 3.5 * row_count + 0.4)
        figure = Figure(figsize=size, layout="constrained")
        figure.suptitle(title)
        for position, panel in enumerate(panels, 1):
            axes = figure.add_subplot(row_count, column_count, position)
            _draw_panel(axes, panel)
            is_last_in_row = position % column_count == 0 or position == len(panels)
            next_hue = None if is_last_in_row else panels[position].plot.hue
            if panel.plot.hue != next_hue and panel.plot.kind != "heat":
                _add_legend(axes, panel)
        files = {}
        for file_format, metadata in _METADATA_BY_FORMAT.items():
            buffer = io.BytesIO()
            figure.savefig(buffer, format=file_format, dpi=100, metadata=metadata)
            files[file_format] = buffer.getvalue()
    return files


def _iter_panels(plot: Plot, tables: dict[str, pd.DataFrame]) -> Iterator[_Panel]:
    """Yield one panel per data set and combination of values of the `plot.panels` columns."""
    if plot.rows not in tables:
        raise NoifiError(f"figure: unknown rows {plot.rows!r} (allowed: {', '.join(tables)})")
    table = tables[plot.rows]
    if plot.y not in table:
        raise NoifiError(f"figure: unknown column {plot.y!r} (allowed: {', '.join(table)})")
    facet_columns = [name for name in ("dataset", *plot.panels) if name not in (plot.x, plot.hue)]
    # An axis that only some data sets have is blank for the others. The column "" is a constant key.
    required_columns = ("", plot.x, plot.hue, *facet_columns)
    table = table.assign(**{name: "" for name in required_columns if name is not None and name not in table})
    hues = list(table[plot.hue or ""].unique())
    for values, data in table.groupby(["", *facet_columns], sort=False):
        labels = [
            str(value) if isinstance(value, str) and not value.isdigit() else f"{name} {value}"
            for name, value in zip(facet_columns, values[1:], strict=True)
        ]
        yield _Panel(plot, ", ".join(filter(None, labels)), data, hues)


def _draw_panel(axes: Axes, panel: _Panel) -> None:
    plot, title, data, hues = panel
    if plot.kind == "heat":
        order = list(data[plot.x].unique())
        matrix = data.pivot_table(plot.y, plot.hue, plot.x).reindex(index=order, columns=order)
        seaborn.heatmap(matrix, vmin=0, vmax=1, cmap="Reds", xticklabels=True, yticklabels=True, ax=axes)
        axes.set(title=title)
        return
    is_numeric = plot.kind == "scatter" or (plot.kind == "lines" and not plot.evenly)
    x = data[plot.x] if is_numeric else data[plot.x].astype(str)
    arguments: Any = {
        "x": x,
        "y": data[plot.y].astype(float),
        "hue": data[plot.hue or ""].astype(str),
        "palette": {str(hue): f"C{index}" for index, hue in enumerate(hues)},
        "legend": False,
        "ax": axes,
    }
    if plot.kind == "bars":
        seaborn.barplot(**arguments, errorbar="sd", saturation=1)
    elif plot.kind == "lines":
        marker = "o" if x.nunique() < _MAX_MARKERS else ""
        seaborn.lineplot(**arguments, errorbar="sd", marker=marker, sort=is_numeric)
    elif plot.kind == "box":
        # The quartiles of a few runs are unreliable, so each run is also drawn as a point.
        seaborn.boxplot(**arguments, fill=False, showfliers=False)
        seaborn.stripplot(**arguments, jitter=False, dodge=plot.hue not in (None, plot.x), size=3)
    else:
        seaborn.scatterplot(**arguments, s=10, alpha=0.6, linewidth=0)
    if not is_numeric and sum(len(label) + 2 for label in x.unique()) > _MAX_UNROTATED_CHARACTERS:
        axes.tick_params("x", labelrotation=30, labelrotation_mode="xtick")
    if plot.log:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:,.10g}")
        axes.yaxis.set_minor_formatter("")
    elif plot.kind == "lines" and data[plot.y].min() >= 0:
        axes.set_ylim(0, 1.05 * data[plot.y].max() or 1)
    axes.set(title=title, xlabel=plot.x.replace("_", " "), ylabel=plot.y.replace("_", " "), axisbelow=True)
    axes.grid(axis="y", alpha=0.3)


def _add_legend(axes: Axes, panel: _Panel) -> None:
    if panel.hues != [""]:
        patches = [Patch(color=f"C{index}") for index in range(len(panel.hues))]
        labels = map(str, panel.hues)
        axes.legend(
            patches, labels, title=panel.plot.hue, frameon=False, bbox_to_anchor=(1, 1), loc="upper left"
        )


def _compute_panel_width(panel: _Panel) -> float:
    """Return the width in inches, which allows 0.1 per bar or box."""
    if panel.plot.kind not in ("bars", "box"):
        return _MIN_PANEL_INCHES
    return max(_MIN_PANEL_INCHES, 0.1 * panel.data[panel.plot.x].nunique() * len(panel.hues))
