"""The Allen Institute's surveys: readers of their files, and the archives that list them."""
