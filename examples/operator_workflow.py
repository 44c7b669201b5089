"""The published method: look at the clusters, pick the road's, and tidy the mask."""

from scene import folder, imagery, truth

import tiledroads

fit = {"clusters": 8, "fuzziness": 1.8}
sheet = tiledroads.clusters(imagery, folder / "sheet.png", overwrite=True, **fit)
print(f"Look at {folder / 'sheet.png'}. The suggestion is {sheet.suggested}.")

chosen = {
    "evidence": "fcm",
    "road_clusters": sheet.suggested,
    "threshold": 0.5,
    "morphology": "open:1,close:2,bridge,clean,majority",
    **fit,
}
stages = tiledroads.evaluate(imagery, truth, **chosen)
print(f"Kappa {stages.before_morphology.kappa:.2f} before morphology")
print(f"Kappa {stages.after_morphology.kappa:.2f} after")

tree = tiledroads.extract(imagery, tree=True, max_gap=float("inf"), **chosen)
print(f"One tree over {len(tree.active_nodes)} active nodes: {tree}")
