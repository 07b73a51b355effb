// Holds a malloc block from V8's heap alone. The argument is the library of blocks.c.
"use strict";

globalThis.ballast = new Array(1 << 22).fill(0.5);
globalThis.blocks = {exports: {}};
process.dlopen(globalThis.blocks, process.argv[2]);
process.stdin.resume();
console.log("ready");
