"""Annotated faces, boxes and images on disk. Readers convert to 0-based pixels."""
