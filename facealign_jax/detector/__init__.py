"""The face detector: one network proposes faces all over an image pyramid, and another judges each upright."""
