"""The commands for roads, and what they print."""

from tiledroads.jobs.commands import (
    Command,
    Totals,
    class_score_lines,
    cluster_lines,
    date_lines,
    f1_and_apls,
    rmse_text,
)
from tiledroads.jobs.roads.options import (
    ClustersOptions,
    EvaluateOptions,
    ExtractOptions,
    TrainOptions,
)


def network_lines(totals: Totals) -> list[str]:
    cloud = "{cloud_share:.0%} of the imagery is under cloud, and is left out of coverage."
    clouded = [cloud.format(**totals)] if totals["cloud_share"] >= 0.005 else []
    if not totals["observed_km2"]:
        if clouded:
            return ["No roads: all the imagery is under cloud. Add a clear scene."]
        return ["No roads: every pixel is no-data. Check the source, or give another --nodata."]
    found = "{length_km:,.1f} km of road in {observed_km2:,.2f} km2".format(**totals)
    return [
        f"{found}: {totals['edges']:,} edges and {totals['nodes']:,} nodes",
        *clouded,
        *date_lines(totals),
    ]


def _evaluation(result: Totals) -> list[str]:
    nodes = "{matched_nodes:,} of {active_nodes:,} active nodes are near a true road".format(
        **result
    )
    return [
        "Before morphology (1 is road)",
        *class_score_lines(result["before_morphology"]),
        "\nAfter morphology",
        *class_score_lines(result["after_morphology"]),
        f"\n{nodes}; {rmse_text(result)}",
    ]


def _training(result: Totals) -> list[str]:
    before, after = result["before"], result["after"]
    verdict = ["It is no better. Keep the old model, or give more --minutes or more roads."]
    return [
        "{steps:,} steps on {trained_km2:,.2f} km2, with the roads moved by {offset_m:g} m. "
        "On {held_out_km2:,.2f} km2 held out:".format(**result),
        f"before  {f1_and_apls(before)}",
        f"after   {f1_and_apls(after)}",
        *verdict * (after["f1"] <= before["f1"]),
    ]


COMMANDS = [
    Command(
        "extract",
        ExtractOptions,
        "Extract a routable road network.",
        "scene.tif -o roads.gpkg --report roads.html",
        network_lines,
        estimate="estimate",
    ),
    Command(
        "clusters",
        ClustersOptions,
        "Draw the numbered colour clusters, to pick --road-clusters from.",
        "scene.tif -o sheet.png",
        cluster_lines,
    ),
    Command(
        "train",
        TrainOptions,
        "Fine-tune the model on your imagery, with your road layer or without.",
        "scene.tif --roads mapped.gpkg --minutes 10 -o mine.onnx",
        _training,
        unit="per cent",
    ),
    Command(
        "evaluate",
        EvaluateOptions,
        "Score the road mask before and after morphology, and the active nodes.",
        "scene.tif --truth truth.geojson --evidence fcm",
        _evaluation,
    ),
]
