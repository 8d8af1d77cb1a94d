"""Who is calling, and what an end user may see and write."""
