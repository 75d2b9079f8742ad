# A new chip of a known family is one file. Try: tiledsl targets compare gfx1100 gfx1101.yaml
name: gfx1101
description: AMD RDNA 3, as in the Radeon RX 7800 XT
extends: gfx1100
llvm:
  cpu: gfx1101

cores: 60
caches: [32 KiB, 4 MiB, 64 MiB]
clock: 2.43 GHz
bandwidth: 624 GB/s
