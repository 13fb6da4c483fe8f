"""Stagewise relational dictionaries, with and without occlusion (Xing, Niu, Huang, Hu and Yan, CVPR 2014).

Atoms are rows here, so the paper's `D c` is `c @ D`.
"""
