"""Every tuned constant of the default method, the robust range and the air decision.

Intensities are in levels of the 0..255 scale, and sizes in mean supervoxels. Kernels get these as arguments.
"""

# Fitted by benchmarks/fit.py.

#: Diffusion's conductance, as a share of the noise.
CONDUCTANCE = 0.59
#: A variance below this counts for little when regions merge.
LEAST_VARIANCE = 5.7
#: A squared difference of two regions' means that costs as much as a unit of disorder, which saturates.
CONTRAST_VARIANCE = 510.0
#: Contrast counts half at this intensity when regions merge, and less below it.
MERGE_DARK_LEVEL = 75.0
#: The weight of a squared distance between two centroids, in sides of a supervoxel.
MERGE_DISTANCE_WEIGHT = 0.17
#: Given a count, the size at which a region's size costs about as much as a clear border in it.
LARGE_SIZE = 15.0
#: The squared difference from a region's mean that outweighs all of a voxel's neighbours,
BORDER_VARIANCE = 100.0
#: and how many times the region's own variance is added to that.
OWN_VARIANCE = 1.2
#: Contrast counts half at this intensity when boundaries move.
BORDER_DARK_LEVEL = 140.0
#: The weight of a voxel's squared distance from a centroid, in sides of a supervoxel.
BORDER_DISTANCE_WEIGHT = 0.3

# Set for even sizes, speed and memory.

#: `LARGE_SIZE` when a size is asked for, so that even tissue is cut near that size too.
LARGE_SIZE_FOR_SIZE = 4.0
#: First pieces with less than this share of a seed's voxels are left to their neighbours.
SMALLEST_PIECE = 0.02
#: The share of regions, cheapest first, that may merge in one round.
ROUND_SHARE = 0.6
#: A region need not wait to be chosen by one of whose size it has less than this share.
SMALL_SHARE = 0.2
#: Extra regions to refine, as a share of the count, since a few vanish.
SPARE_SHARE = 0.04
#: Sweeps in the last pass of refinement. The others have one.
LAST_SWEEPS = 2

# The range, and air.

#: What fills less than this share of a whole is a detail: it sets no range, and is no body in air.
RARE_SHARE = 0.03
#: Air reaches this many standard deviations from its level,
AIR_DEVIATIONS = 5
#: or this share of the way to typical tissue if that is more. Below this share of the range, all is black.
FAINT_SHARE = 0.05
#: What merging costs within air, against tissue.
AIR_COST = 0.002
