import { POST } from "./route.ts";
import { serve } from "./serve.ts";

const port = Number(process.env.PORT ?? 3000);
serve(POST, port).on("listening", () => console.log(`The route is at http://127.0.0.1:${port}/`));
