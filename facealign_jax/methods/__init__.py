"""The alignment methods, as maths on arrays. Each is an `Aligner`, listed in `model.METHODS`."""
