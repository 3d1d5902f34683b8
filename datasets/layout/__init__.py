"""From a listing of names to a plan that gives each file a fate. Nothing here opens a file.

`planning.plan` is the way in for pictures, `shards` for Parquet and WebDataset, and `card` for a repository's subsets.
"""
