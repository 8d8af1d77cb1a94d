import { fileURLToPath } from "node:url";
import { defineConfig } from "vite";
import manifest from "./package.json" with { type: "json" };

const sdk = fileURLToPath(new URL("../../clients/typescript/src", import.meta.url));
const server = { target: process.env.THREADKEEP_URL ?? "http://127.0.0.1:8080" };

export default defineConfig({
  base: "./",
  resolve: {
    // The SDK is built from its source here. An app that installs it needs neither line.
    alias: [{ find: /^@threadkeep\/client(.*)/, replacement: `${sdk}$1/index.ts` }],
    dedupe: Object.keys(manifest.dependencies),
  },
  build: {
    chunkSizeWarningLimit: 1500,
    // "use client" means nothing to a page with no server rendering.
    rolldownOptions: { checks: { moduleLevelDirective: false } },
  },
  // The page and the server share an origin through this, so the server needs no --cors-origin.
  server: { proxy: { "/threadkeep.v1.": server, "/attachments/": server } },
});
