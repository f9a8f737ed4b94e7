"""Speed and memory measurements. Each script prints a table."""
