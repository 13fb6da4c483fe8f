"""Photos: finding faces, aligning them, and drawing the result."""
