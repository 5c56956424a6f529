"""Readings as spreadsheets. `layout` builds the rows, and `csv_file` and `xlsx_file` encode and decode them."""
