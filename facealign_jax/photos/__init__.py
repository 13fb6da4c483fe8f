"""Photos and videos on the host: finding faces, aligning and tracking them, and drawing the result."""
