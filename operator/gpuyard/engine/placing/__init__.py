"""Finding seats for one unit in the what-if. Nothing here changes a record."""
