"""The alignment methods. Each is a module with the same pair of functions, listed in `model.METHODS`:

    fit(job) -> aligner
    predict(aligner, canvas, shape, key, first_stage) -> Alignment

The aligner is a record of the method's own. `first_stage` is above 0 when `shape` is already near the face.
"""
