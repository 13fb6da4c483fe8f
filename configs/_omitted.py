"""What a config gets for a key that it leaves out, as those of earlier releases do. The named configs state all.

Each value turns its option off, or is the choice that needs no setting. Every other key is required.
"""

OMITTED = {
    **dict.fromkeys(("confidence", "occlusion", "polish", "first_style", "data.source_balance")),
    **dict.fromkeys(("augment.trim", "augment.cuts", "augment.small_faces"), 0.0),
    **dict.fromkeys(("likelihood_weight", "gap_weight", "data.expressions"), 0.0),
    **dict.fromkeys(("prior_axes", "most_patterns", "data.occlusion_set_copies"), 0),
    **dict.fromkeys(("confidence.described", "occlusion.described"), 0),
    **dict.fromkeys(("stages.described", "stages.rank"), (0,)),
    **dict.fromkeys(("stages.zoom", "stages.occlusion_set_weight"), (1.0,)),
    **dict.fromkeys(("stages.displacement_norm", "stages.appearance_norm"), (1.0,)),
    **dict.fromkeys(("stages.fill_crop", "stages.pixels", "stages.detail"), (False,)),
    **dict.fromkeys(("styles", "warm_start"), False),
    "backbone": "pyramid",
    "loss": "distance",
    "trusted_error": 0.05,
}
OMITTED |= {f"polish.{key}": value for key, value in OMITTED.items()}
