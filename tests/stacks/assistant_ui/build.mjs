// Builds the example, and the page that compares runtimes, into the folder that is given.
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("../../../examples/assistant-ui/", import.meta.url));
const { build } = await import(createRequire(root).resolve("vite"));
const input = { index: `${root}index.html`, page: `${import.meta.dirname}/page.jsx` };
await build({
  root,
  logLevel: "error",
  build: {
    outDir: process.argv[2],
    rolldownOptions: { input, output: { entryFileNames: "[name].js" } },
  },
});
