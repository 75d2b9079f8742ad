"""Tools for judging the checker by means that share nothing with it."""
