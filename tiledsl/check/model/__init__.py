"""A kernel as logic: for each access, where it points and under which conditions it happens."""
