"""Small parts that every feature shares."""
