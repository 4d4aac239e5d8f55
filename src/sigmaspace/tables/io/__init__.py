"""Reading and writing the cells of CSV, Parquet and Excel files, and of DataFrames."""
