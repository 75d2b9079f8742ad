"""The tile IR: types, symbolic sizes, operations, and the passes that know no hardware."""
