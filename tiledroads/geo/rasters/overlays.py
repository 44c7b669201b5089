"""Heights and labels, in any grid or CRS, laid over the imagery's grid."""

from tiledroads.geo.rasters.mosaic import Mosaic

lay_over = Mosaic.overlay
