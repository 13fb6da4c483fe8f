"""The work of `facealign predict`: finding inputs, and writing rows and files so that none is lost."""
