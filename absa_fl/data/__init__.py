"""Labelled data and raw reviews: how they are read, checked, split and dealt to nodes.

formats/, layout/   parse a file, and find its texts and mentions
source.py           any file or list as a stream of `Row`s, which is what a model is asked about
labelled.py         labelled files as `Document`s, which is what a model learns from
datasets.py         the documents of each split, and of each node
"""
