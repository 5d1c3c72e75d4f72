"""What several methods share: memories, penalties, importances, statistics, routing."""
