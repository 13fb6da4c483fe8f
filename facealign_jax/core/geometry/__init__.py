"""Shapes, and the transforms between them.

Points are `(x, y)` on the last axis, 0-based, with pixel centres at integers. Images are `[row, column]`.
A box is `(x0, y0, x1, y1)`. In *face units* the mean shape's extent is centred on 0 and has area 1.
"""
