"""From many records to conclusions: grouping, statistics, and the ways to show them."""
