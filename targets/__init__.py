"""Tables of what each chip provides."""
