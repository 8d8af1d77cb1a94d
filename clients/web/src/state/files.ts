/** A thread's files: the tree at once, and contents only when they are asked for. */
import { useQuery } from "@tanstack/react-query";
import type { File } from "@threadkeep/client";
import type { Target } from "@threadkeep/client/conversation";
import { toDataUrl } from "./attachments";
import { refresh } from "./queries";
import { keep } from "./server";

export interface Folder {
  folders: Map<string, Folder>;
  files: Map<string, File>;
}

export interface Contents {
  blob: Blob;
  /** At most one of these is set, if the file can be shown. */
  text?: string;
  imageUrl?: string;
}

const MOST_SHOWN_BYTES = 2 ** 20;

export function useFileTree(target: Target) {
  return useQuery({
    queryKey: ["files", target.threadId],
    queryFn: async ({ signal }) => {
      const root: Folder = { folders: new Map(), files: new Map() };
      let pageToken = "";
      do {
        const page = await keep.files.listFiles(
          { ...target, pageSize: 1000, pageToken },
          { signal },
        );
        for (const file of page.files) place(root, file.path.split("/"), file);
        pageToken = page.nextPageToken;
      } while (pageToken);
      return root;
    },
  });
}

export function useFileContents(target: Target, { path, hash, size }: File) {
  return useQuery({
    queryKey: ["contents", target.threadId, path, hash || `${size}`],
    queryFn: async ({ signal }) => {
      const parts: BlobPart[] = [];
      const file = { case: "path" as const, value: path };
      for await (const { data } of keep.files.readFile({ ...target, file }, { signal })) {
        parts.push(data.slice());
      }
      return describe(path, new Blob(parts, { type: "application/octet-stream" }));
    },
    gcTime: 0,
  });
}

export function refreshFiles(threadId: string): void {
  refresh(["files", threadId]);
}

export function find(folder: Folder | undefined, [name, ...rest]: string[]): File | undefined {
  return rest.length ? find(folder?.folders.get(name), rest) : folder?.files.get(name);
}

function place(folder: Folder, [name, ...rest]: string[], file: File): void {
  if (!rest.length) return void folder.files.set(name, file);
  const inner = folder.folders.get(name) ?? { folders: new Map(), files: new Map() };
  folder.folders.set(name, inner);
  place(inner, rest, file);
}

async function describe(path: string, blob: Blob): Promise<Contents> {
  const format = /\.(png|jpe?g|gif|webp|avif)$/i.exec(path)?.[1];
  if (format)
    return { blob, imageUrl: await toDataUrl(blob.slice(0, blob.size, `image/${format}`)) };
  const text = blob.size <= MOST_SHOWN_BYTES ? await blob.text() : undefined;
  return { blob, text: text?.includes("\0") ? undefined : text };
}
