// The only way to the server.
import { apiKey, askForKey } from "./key.js";

// This file is ui/static/api.js, under whatever prefix a proxy has added.
const ROOT = new URL("../../", import.meta.url);

export const address = (path) => new URL(path, ROOT).href;

export const modelPath = ({ name, version }) => `v2/models/${encodeURIComponent(name)}/versions/${version}`;

/** Resolves to a successful response. Otherwise it rejects with a message for people. */
export async function call(path, options = {}) {
  const key = apiKey();
  const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(address(path), { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) askForKey(key);
  const body = await response.json().catch(() => null);
  throw new Error(`${response.status}: ${body?.error ?? response.statusText}`);
}
