"""The `Dataset` record, the order of rows, the loader, and decoding images."""
