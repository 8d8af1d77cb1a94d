// Bundles the programs here with the example's libraries and the SDK's source.
import example from "../../../examples/ai-sdk/vite.config.ts";

export default {
  logLevel: "error",
  resolve: { ...example.resolve, dedupe: ["ai", "@ai-sdk/react", "react", "react-dom", "zod"] },
  ssr: { noExternal: true },
  build: {
    emptyOutDir: true,
    // PAGE names a script for the browser, and `--ssr` one for Node.js.
    rolldownOptions: { input: process.env.PAGE, output: { entryFileNames: "[name].mjs" } },
  },
};
