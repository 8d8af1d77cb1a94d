import type { File } from "@threadkeep/client";
import { explain } from "@threadkeep/client/conversation";
import { ChevronRight, Download, FileText, X } from "lucide-react";
import { useState } from "react";
import { type Folder, find, useFileContents, useFileTree } from "../state/files";
import { usePreferences } from "../state/preferences";
import { Code } from "./Code";
import { useConversation } from "./context";
import { IconButton } from "./controls";

interface Choice {
  chosen: string;
  onChoose(path: string): void;
}

export function Files() {
  const { data: root, error } = useFileTree(useConversation().target);
  const [chosen, setChosen] = useState("");
  const file = find(root, chosen.split("/"));
  return (
    <aside className="files" aria-label="Files">
      <header>
        <h2>Files</h2>
        <IconButton
          icon={X}
          label="Close files"
          onClick={() => usePreferences.setState({ showsFiles: false })}
        />
      </header>
      <div className="tree">
        {error && <p className="hint bad">{explain(error)}</p>}
        {root && !root.files.size && !root.folders.size && (
          <p className="hint">Files that the agent writes appear here.</p>
        )}
        {root && <Tree folder={root} chosen={chosen} onChoose={setChosen} />}
      </div>
      {file && <Viewer file={file} />}
    </aside>
  );
}

function Tree({ folder, ...choice }: Choice & { folder: Folder }) {
  return (
    <ul>
      {[...folder.folders].map(([name, inner]) => (
        <Branch key={`${name}/`} name={name} folder={inner} {...choice} />
      ))}
      {[...folder.files].map(([name, { path, size, untracked }]) => (
        <li key={name}>
          <button
            type="button"
            title={path}
            disabled={untracked}
            aria-current={path === choice.chosen}
            onClick={() => choice.onChoose(path)}
          >
            <FileText />
            <span>{name}</span>
            <small>{untracked ? "untracked" : sizeOf(Number(size))}</small>
          </button>
        </li>
      ))}
    </ul>
  );
}

function Branch({ name, folder, ...choice }: Choice & { name: string; folder: Folder }) {
  const [isOpen, setOpen] = useState(false);
  return (
    <li>
      <button type="button" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
        <ChevronRight className="chevron" />
        <span>{name}</span>
      </button>
      {isOpen && <Tree folder={folder} {...choice} />}
    </li>
  );
}

function Viewer({ file }: { file: File }) {
  const { data, error } = useFileContents(useConversation().target, file);
  const { path } = file;
  const save = data && (
    <IconButton icon={Download} label="Download" onClick={() => download(data.blob, path)} />
  );
  return (
    <section className="viewer" aria-label="File contents">
      {data?.text === undefined ? (
        <figure className="code">
          <figcaption>
            <span>{path}</span>
            {save}
          </figcaption>
          {error && <p className="hint bad">{explain(error)}</p>}
          {data?.imageUrl && <img className="picture" src={data.imageUrl} alt={path} />}
          {data && !data.imageUrl && (
            <p className="hint">This file is not text, or is too large to show.</p>
          )}
        </figure>
      ) : (
        <Code label={path} language={/\.(\w+)$/.exec(path)?.[1]} code={data.text}>
          {save}
        </Code>
      )}
    </section>
  );
}

function download(blob: Blob, path: string): void {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: path.split("/").at(-1) }).click();
  URL.revokeObjectURL(href);
}

function sizeOf(bytes: number): string {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}
