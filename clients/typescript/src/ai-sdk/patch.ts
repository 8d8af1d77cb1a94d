/** JSON Patch, for activity messages. What a patch does not touch keeps its identity. */
import type { Fields, Json } from "./stored.js";

/** A patch that does not apply is skipped whole, as the server skips it. */
export function patched(value: Json, patch: Fields[]): Json {
  try {
    return patch.reduce(applied, value);
  } catch {
    return value;
  }
}

function applied(root: Json, { op, path, from, value }: Fields): Json {
  if (op === "test") {
    if (JSON.stringify(read(root, path)) !== JSON.stringify(value)) throw new RangeError(path);
    return root;
  }
  if (op !== "move" && op !== "copy") return changed(root, keysOf(path), op, value);
  const rest = op === "move" ? changed(root, keysOf(from), "remove") : root;
  return changed(rest, keysOf(path), "add", read(root, from));
}

function keysOf(path: string): string[] {
  const keys = path.split("/").slice(1);
  return keys.map((key) => key.replaceAll("~1", "/").replaceAll("~0", "~"));
}

function read(root: Json, path: string): Json {
  return keysOf(path).reduce(member, root);
}

function member(holder: Json, key: string): Json {
  if (!Object.hasOwn(holder, key)) throw new RangeError(key);
  return holder[key];
}

function changed(holder: Json, [key, ...deeper]: string[], op: string, value?: Json): Json {
  if (key === undefined) return value;
  const adds = op === "add" && !deeper.length;
  const next = adds ? value : changed(member(holder, key), deeper, op, value);
  const removes = op === "remove" && !deeper.length;
  if (Array.isArray(holder)) {
    const at = key === "-" ? holder.length : Number(key);
    return holder.toSpliced(at, adds ? 0 : 1, ...(removes ? [] : [next]));
  }
  const { [key]: _, ...others } = holder;
  return removes ? others : { ...holder, [key]: next };
}
