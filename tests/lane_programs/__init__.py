"""Lane IR written by hand, for the tests of the simulator, the printer and the driver."""
