import { fileURLToPath } from "node:url";
import react from "@vitejs/plugin-react";
import { defineConfig, type Plugin } from "vite";

const sdk = fileURLToPath(new URL("../typescript/src", import.meta.url));

/** The fold runs only once it is needed, but is fetched with the page, while that is possible. */
const preloadFold: Plugin = {
  name: "preload-fold",
  transformIndexHtml: (_, { bundle = {} }) =>
    Object.values(bundle)
      .filter(({ name }) => name === "live")
      .map(({ fileName }) => ({
        tag: "link",
        injectTo: "head",
        attrs: { rel: "modulepreload", href: `./${fileName}` },
      })),
};

export default defineConfig({
  // Relative addresses work under any base path.
  base: "./",
  plugins: [react(), preloadFold],
  resolve: {
    // The SDK is built from its source, with the libraries that are installed here.
    alias: [{ find: /^@threadkeep\/client(.*)/, replacement: `${sdk}$1/index.ts` }],
    dedupe: [
      "@ag-ui/client",
      "@ag-ui/core",
      "rxjs",
      "@bufbuild/protobuf",
      "@connectrpc/connect",
      "@connectrpc/connect-web",
    ],
  },
  build: {
    outDir: "../../server/threadkeep/api/http/chat",
    emptyOutDir: true,
    assetsInlineLimit: 0, // The content security policy lets nothing fetch a data: address.
    chunkSizeWarningLimit: 750,
    license: { fileName: "licenses.txt" },
  },
  server: { proxy: { "/threadkeep.v1.": { target: "http://127.0.0.1:8080" } } },
});
