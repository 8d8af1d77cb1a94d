"use client";

export { useThreadkeep, useThreadkeepRuntime } from "./runtime.js";
export type { InterruptResponse, ThreadkeepExtras, ThreadkeepRuntimeOptions } from "./types.js";
