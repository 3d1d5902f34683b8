"""From a listing of names to a plan that gives each file a fate. Nothing here opens a file.

`planning` is the way in for pictures and `texts` for text. `file_splits` is for any set whose files hold many rows, and
`card` for a repository's subsets.
"""
