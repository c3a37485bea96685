// A request as a command for a POSIX shell.
import { address } from "./api.js";
import { apiKey } from "./key.js";

// Linux refuses an argument over 128 KiB, and a character takes at most three bytes. `printf` is built in.
const MAX_ARGUMENT_LENGTH = 30_000;

const quoted = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** `body` is a text or a File. If `bodyFrom` is given, that route gives the same body. */
export function curlLine({ path, headers = {}, body, bodyFrom }) {
  const options = Object.entries(headers).flatMap(([name, value]) => ["-H", `${name}: ${value}`]);
  // The key itself stays off the screen and the clipboard.
  const program = apiKey() ? 'curl -H "Authorization: Bearer $BATCHLINE_API_KEY"' : "curl";
  const curl = (...rest) => `${program} ${[address(path), ...options, ...rest].map(quoted).join(" ")}`;
  if (body instanceof File) return curl("--data-binary", `@./${body.name}`);
  if (bodyFrom) return `${program} -s ${quoted(address(bodyFrom))} | ${curl("--data-binary", "@-")}`;
  if (body.length > MAX_ARGUMENT_LENGTH) return `printf %s ${quoted(body)} | ${curl("--data-binary", "@-")}`;
  return curl("--data-raw", body);
}
