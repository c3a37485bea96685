// Starts Swagger UI on this server's own description.
import { address, call } from "./api.js";

document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);
const spec = await (await call("openapi.json")).json();
SwaggerUIBundle({
  dom_id: "#swagger",
  spec: { ...spec, servers: [{ url: address("").replace(/\/$/, "") }] },
  // By default it shows a badge from another site.
  validatorUrl: null,
});
