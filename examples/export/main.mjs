import { readFileSync } from "node:fs";

const { instance } = await WebAssembly.instantiate(readFileSync("matmul.wasm"));
const { memory, allocate, release, tile_matmul } = instance.exports;

// A view dies when the memory grows, so each is made just before it is used.
const floats = (address, count) => new Float32Array(memory.buffer, address, count);
const [a, b, c] = [6n, 6n, 4n].map((count) => allocate(4n * count));
floats(a, 6).set([1, 2, 3, 4, 5, 6]);
floats(b, 6).set([1, 0, 0, 1, 1, 1]);

const error = tile_matmul(a, b, c, /* M */ 2n, /* K */ 3n, /* N */ 2n);
if (error) {
  const bytes = new Uint8Array(memory.buffer, error);
  throw new Error(new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0))));
}
console.log(floats(c, 4).join(" "));
release(a);
