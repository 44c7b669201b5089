"""The shapes of junctions: one node for a crossroads, a ring for a roundabout, a ramp's taper."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import shapely

from tiledroads.jobs.roads.stitch.graph import Graph
from tiledroads.kernels.arrays import Bools, Floats, Ints, norm, sum_by, unit
from tiledroads.kernels.graphs import components

JUNCTION_M = 8.0
JUNCTION_RADII = 1.5
"""Junctions that a shorter link joins are one junction."""
CROSSROADS_M = 15.0
"""And so are two forks this near, and within the road's width, if their roads cross."""
_ARM_M = 20.0
THROUGH_COSINE = 0.94
"""Two arms this well in line are one road."""
ROUNDABOUT_RADII_M = 7.0, 40.0
TAPER_M = 40.0
"""A ramp is carried on by this much at most, to meet its motorway."""
REACH_M = CROSSROADS_M + 2 * ROUNDABOUT_RADII_M[1] + TAPER_M + 3 * _ARM_M
_STAY = 0.1
"""The pull of a junction's old place, which settles it where its arms are nearly parallel."""


def merged(graph: Graph) -> Graph:
    """Thinning splits a crossing into two forks. Make each such group one node, in its middle."""
    chains, count = graph.chains, len(graph.nodes)
    links = (graph.degree[chains.ends] > 2).all(axis=1)
    size = np.maximum(graph.pixels(JUNCTION_M), JUNCTION_RADII * graph.nodes["radius"])
    links &= chains.total(graph.lengths) < size[chains.ends].min(axis=1)
    links[_split_crossroads(graph)] = True
    if not len(junctions := np.unique(chains.ends[links])):
        return graph
    _, first, group = np.unique(
        components(chains.ends[links], count)[junctions], return_index=True, return_inverse=True
    )
    middle = sum_by(group, graph.points[junctions], len(first)) / np.bincount(group)[:, None]
    # Side streets that follow closely on one another must not pull a whole road to a point.
    strays = norm(graph.points[junctions] - middle[group]) > size[junctions]
    compact = sum_by(group, strays, len(first)) == 0
    merging = np.zeros(count, bool)
    merging[junctions] = compact[group]
    becomes = np.arange(count)
    becomes[merging] = junctions[first][group][compact[group]]
    graph = graph.without_chains(links & merging[chains.ends[:, 0]])
    graph = graph.moved(junctions[first][compact], middle[compact])
    graph = replace(graph, edges=becomes[graph.edges])
    return graph.keeping(graph.edges[:, 0] != graph.edges[:, 1])


def _split_crossroads(graph: Graph) -> Ints:
    """The chains between two forks, where two roads run straight through from one to the other."""
    chains = graph.chains
    longest = np.minimum(graph.nodes["width"][chains.ends].max(axis=1), graph.pixels(CROSSROADS_M))
    is_link = (graph.degree[chains.ends] == 3).all(axis=1) & (chains.total(graph.lengths) < longest)
    links = np.flatnonzero(is_link & (chains.ends[:, 0] != chains.ends[:, 1]))
    arms = graph.arms_beside(links, graph.pixels(_ARM_M))
    cosines = np.einsum("alk,blk->abl", arms[:, 0], arms[:, 1])
    crosswise = np.minimum(*(np.maximum(cosines[0, b], cosines[1, 1 - b]) for b in (0, 1)))
    # Carriageways with a gap in their median run straight through too, but side by side.
    is_apart = np.abs((arms[0, 0] * arms[1, 0]).sum(axis=1)) < 0.8
    return np.asarray(links[(crosswise < -0.85) & is_apart])


def centred(graph: Graph) -> Graph:
    """Move each junction on a through road to where its arms point, by least squares.

    The ridge of a T sags into the side road, by a quarter of the road's width.
    """
    chains, points, count = graph.chains, graph.points, len(graph.nodes)
    junction = chains.ends.T.ravel()
    clear = 1.2 * graph.nodes["radius"][junction] + 2
    near, far = (graph.along_chains(distance) for distance in (clear, 2 * clear + 4))
    is_arm = (graph.degree[junction] > 2) & (graph.degree[near] == 2) & (near != far)
    arms = np.flatnonzero(is_arm)[np.argsort(junction[is_arm], kind="stable")]
    junction, near, far = junction[arms], near[arms], far[arms]

    way = unit(graph.between(near, far))
    normal = way[:, ::-1] * [1, -1]
    miss = (graph.between(junction, near) * normal).sum(axis=1)
    a, b, c = sum_by(junction, normal[:, [0, 0, 1]] * normal[:, [0, 1, 1]], count).T
    a, c = a + _STAY, c + _STAY
    row, column = sum_by(junction, normal * miss[:, None], count).T
    shift = np.column_stack([c * row - b * column, a * column - b * row]) / (a * c - b * b)[:, None]
    # It stays on the road and on the imagery, and is left alone unless three arms agree.
    most = np.minimum(0.8 * graph.nodes["radius"], graph.nodes["clearance"])
    most[np.bincount(junction, minlength=count) < 3] = 0
    most[~_has_through_road(junction, way, count)] = 0
    places = points + shift * np.minimum(most / (norm(shift) + 1e-9), 1)[:, None]

    # A neighbour that sagged with it is given its place, and so becomes one with it.
    owner, beside = np.concatenate([graph.edges, graph.edges[:, ::-1]]).T
    sagged = (most[owner] > 0) & (graph.degree[beside] == 2)
    sagged &= np.tile(graph.lengths, 2) < graph.nodes["radius"][owner]
    places[beside[sagged]] = places[owner[sagged]]
    return graph.moved(np.arange(count), places)


def with_round_rings(graph: Graph) -> Graph:
    """Put the nodes of each roundabout on a circle. Thinning pulls them out towards its roads.

    A roundabout is a small, nearly round loop that three or more roads leave straight outwards.
    The streets round a small block leave it along its sides.
    """
    chains, (least, most) = graph.chains, np.multiply(ROUNDABOUT_RADII_M, graph.pixels(1))
    is_arc = (graph.degree[chains.ends] == 3).all(axis=1) & (chains.total(graph.lengths) < 3 * most)
    vertex, chain = chains.vertices()
    vertex, chain = vertex[is_arc[chain]], np.unique(chain[is_arc[chain]], return_inverse=True)[1]
    if not len(vertex):
        return graph
    arcs = shapely.linestrings(np.column_stack([graph.points[vertex], vertex]), indices=chain)
    faces = shapely.get_parts(shapely.polygonize(arcs))
    faces = faces[shapely.length(faces) < 7 * most]
    corners, face = shapely.get_coordinates(faces, include_z=True, return_index=True)
    is_distinct = np.diff(face, append=-1) == 0  # A ring's last corner is its first again.
    node, face, count = corners[is_distinct, 2].astype(np.int64), face[is_distinct], len(faces)
    centre = shapely.get_coordinates(shapely.centroid(faces)).round(6)[face]
    outward = graph.points[node] - centre
    radius = np.sqrt(shapely.area(faces) / np.pi).round(6)[face]

    is_fork = graph.degree[node] == 3
    arms = graph.directions(graph.pixels(12))[graph.ends_at_forks(node[is_fork])]
    is_radial = ~is_fork
    is_radial[is_fork] = (arms * unit(outward[is_fork])[:, None]).sum(axis=2).max(axis=1) > 0.85
    is_odd = (np.abs(norm(outward) - radius) > 0.2 * radius + 1) | (radius < least)
    is_odd |= (radius > most) | ~is_radial
    is_odd |= np.abs(norm(outward) - radius) > graph.nodes["clearance"][node]
    on_ring = ((sum_by(face, is_odd, count) == 0) & (sum_by(face, is_fork, count) >= 3))[face]
    on_ring &= np.bincount(node[on_ring], minlength=len(graph.nodes))[node] == 1
    return graph.moved(node[on_ring], (centre + unit(outward) * radius[:, None])[on_ring])


def with_tapered_ramps(graph: Graph) -> Graph:
    """Let each ramp run straight on into its motorway.

    Thinning hooks it in where their masks first touch, well before the two roads meet.
    """
    chains = graph.chains
    ends, lengths = chains.ends.T.ravel(), np.tile(chains.total(graph.lengths), 2)
    if not len(forks := np.flatnonzero((graph.degree == 3) & (graph.nodes["motorway"] > 0.5))):
        return graph
    arms = graph.ends_at_forks(forks)
    near, far = (graph.along_chains(graph.pixels(metres)) for metres in (16, 2.5 * _ARM_M))
    way = unit(graph.between(near, far))
    # Both ends of a chain may change, so each keeps to its own half.
    longest_step = np.tile(np.maximum.reduceat(graph.lengths[chains.edge], chains.first), 2)
    room = lengths / 2 - longest_step - 1
    has_room = room > graph.pixels(_ARM_M)
    arms = arms[has_room[arms].all(axis=1)]
    # Order each fork's arms as the ramp, the motorway beside it, and the motorway onward.
    orders = arms[:, list(permutations(range(3)))]
    straight = (way[orders[..., 1]] * way[orders[..., 2]]).sum(axis=2)
    slant = (way[orders[..., 0]] * way[orders[..., 1]]).sum(axis=2)
    fit = np.where(slant > 0.85, straight, 0)
    ramp, beside, onward = orders[np.arange(len(arms)), fit.argmin(axis=1)][
        fit.min(axis=1) < -0.97
    ].T

    across = way[onward][:, ::-1] * [1, -1]
    aside = np.abs((graph.between(near[onward], near[ramp]) * across).sum(axis=1))
    run = aside / np.maximum(np.abs((way[ramp] * across).sum(axis=1)), 0.05)
    reach = np.zeros(len(ends))
    reach[onward] = np.clip(run - graph.pixels(16), 1, graph.pixels(TAPER_M))
    goal = graph.along_chains(np.minimum(reach, room).clip(0))[onward]
    cut = np.concatenate([ramp, beside, onward]), np.concatenate([near[ramp], near[beside], goal])
    hooks = chains.edge[graph.steps_up_to(*cut)[1]]
    graph = graph.keeping(np.bincount(hooks, minlength=len(graph.edges)) == 0)
    return graph.with_edges(np.column_stack([near[np.append(ramp, beside)], np.tile(goal, 2)]))


def _has_through_road(junction: Ints, way: Floats, count: int) -> Bools:
    """From the directions of all arms, sorted by their junction."""
    through = np.zeros(count, bool)
    for apart in (1, 2, 3):
        opposite = (way[apart:] * way[:-apart]).sum(axis=1) <= -THROUGH_COSINE
        through[junction[apart:][opposite & (junction[apart:] == junction[:-apart])]] = True
    return through
