"""One `Table` over CSV, lists, JSON and Parquet, one choice of its columns, and a decoder of cells for each task."""
