"""Results as lines of text."""

from typing import Any

Result = dict[str, Any]


def network(totals: Result) -> list[str]:
    if not totals["observed_km2"]:
        return ["No roads: every pixel is no-data. Check the source, or give another --nodata."]
    found = "{length_km:,.1f} km of road in {observed_km2:,.2f} km2".format(**totals)
    return [f"{found}: {totals['edges']:,} edges and {totals['nodes']:,} nodes", *_dates(totals)]


def estimate(size: Result) -> list[str]:
    rows, columns = size["grid_shape"]
    return [
        "Area     {area_km2:,.2f} km2 in {sources:,} source(s)".format(**size),
        f"Grid     {columns:,} x {rows:,} px of {size['resolution_m']:g} m, CRS {size['grid_crs']}",
        "Tiles    {tiles:,} of {tile_size} px in {regions:,} region(s), halo {halo} px".format(
            **size
        ),
        f"To read  {size['bytes_to_read'] / 1e9:,.3f} GB, before compression",
        f"Memory   about {size['memory_per_worker'] / 1e9:.1f} GB for each cluster worker of one "
        f"thread, or {size['memory_here'] / 1e9:.1f} GB here",
        *_dates(size),
    ]


def _dates(result: Result) -> list[str]:
    dates = result.get("dates") or []
    if len(dates) > 8:
        return [f"Imagery of {len(dates)} dates, from {dates[0]} to {dates[-1]}; the newest wins"]
    return [f"Imagery of {', '.join(dates)}" + "; the newest wins" * (len(dates) > 1)] * bool(dates)


def clusters(summary: Result) -> list[str]:
    row = "{number:>2}  colour {colour!s:<16} {area:4.0%} of the area, {road_share:3.0%} road"
    rows = [row.format(**cluster) for cluster in summary["clusters"]]
    return [*rows, f"Suggested: --road-clusters {','.join(map(str, summary['suggested']))}"]


def score(result: Result) -> list[str]:
    if "precision" not in result:
        return classes(result) if "kappa" in result else lines(result)
    return [
        "F1 {f1:.3f} (precision {precision:.3f}, recall {recall:.3f})".format(**result),
        "{matched:,} of {proposed:,} {compared} match one of {true:,} true".format(**result),
    ]


def lines(score: Result) -> list[str]:
    return [_headline(score), f"Quality {score['quality']:.3f}; {_rmse(score)} at the nodes"]


def _headline(score: Result) -> str:
    return (
        "F1 {f1:.3f} (completeness {completeness:.3f}, correctness {correctness:.3f}), "
        "APLS {apls:.3f}".format(**score)
    )


def _rmse(score: Result) -> str:
    return f"RMSE {_figure(score['rmse_x_m'], 2)} m in x and {_figure(score['rmse_y_m'], 2)} m in y"


def classes(score: Result) -> list[str]:
    figures = ("users_accuracy", "producers_accuracy", "commission", "omission")
    table = [["true\\found", *score["classes"], "user's", "producer's", "commission", "omission"]]
    for index, name in enumerate(score["classes"]):
        shares = [_figure(score[figure][index]) for figure in figures]
        table.append([name, *score["confusion"][index], *shares])
    overall = f"Overall accuracy {score['overall_accuracy']:.3f}, kappa {_figure(score['kappa'])}"
    return [overall, *(" ".join(f"{cell:>11}" for cell in row) for row in table)]


def evaluation(result: Result) -> list[str]:
    nodes = "{matched_nodes:,} of {active_nodes:,} active nodes are near a true road".format(
        **result
    )
    return [
        "Before morphology (1 is road)",
        *classes(result["before_morphology"]),
        "\nAfter morphology",
        *classes(result["after_morphology"]),
        f"\n{nodes}; {_rmse(result)}",
    ]


def training(result: Result) -> list[str]:
    before, after = result["before"], result["after"]
    verdict = ["It is no better. Keep the old model, or give more --minutes or more roads."]
    return [
        "{steps:,} steps on {trained_km2:,.2f} km2, with the roads moved by {offset_m:g} m. "
        "On {held_out_km2:,.2f} km2 held out:".format(**result),
        f"before  {_headline(before)}",
        f"after   {_headline(after)}",
        *verdict * (after["f1"] <= before["f1"]),
    ]


def _figure(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else f"{value:.{digits}f}"
