import { fileURLToPath } from "node:url";
import { defineConfig } from "vite";

const sdk = new URL("../../clients/typescript/src/ai-sdk/index.ts", import.meta.url);

export default defineConfig({
  // Your own app installs @threadkeep/client, and needs neither of these.
  resolve: { alias: { "@threadkeep/client/ai-sdk": fileURLToPath(sdk) }, dedupe: ["ai"] },
  server: { port: 5173, strictPort: true },
  build: { chunkSizeWarningLimit: 750 },
});
