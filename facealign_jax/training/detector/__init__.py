"""Training the face detector: its pictures, the scenes that are made of them, and the run."""
