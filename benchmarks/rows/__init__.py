"""One module for each row, named after it. Each defines `ROW`."""
