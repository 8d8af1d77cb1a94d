import type { ContentPart } from "@ag-ui/core";
import { ExternalLink, FileText } from "lucide-react";
import type { ReactNode } from "react";
import { type Attachment, nameOf, storedAt } from "../state/attachments";

export function Attachments({ content }: { content?: string | ContentPart[] }) {
  const parts = Array.isArray(content) ? content.filter((part) => part.type !== "text") : [];
  return (
    parts.length > 0 && (
      <ul className="chips">
        {parts.map((part, at) => (
          <li key={at}>
            <Part part={part} />
          </li>
        ))}
      </ul>
    )
  );
}

function Part({ part }: { part: Attachment }) {
  const { source } = part;
  const name = nameOf(part);
  if (source.type === "url") {
    const url = storedAt(source.value);
    if (!url) return <Picture src={source.value} alt={name} />;
    const mimeType = new URL(url).searchParams.get("type") ?? "";
    if (!/^image\/(png|jpeg|gif|webp|avif)$/.test(mimeType)) {
      return <Download href={url} name={name} />;
    }
    return <img className="picture" src={url} alt={name} loading="lazy" />;
  }
  if (source.type !== "data") return <span className="chip">{name}</span>;
  if (/^image\/(png|jpeg|gif|webp|avif|svg\+xml)$/.test(source.mimeType)) {
    return <Picture src={`data:${source.mimeType};base64,${source.value}`} alt={name} />;
  }
  return <Download href={`data:application/octet-stream;base64,${source.value}`} name={name} />;
}

function Download({ href, name }: { href: string; name: string }) {
  return (
    <a className="chip" href={href} download={name}>
      <FileText />
      <span>{name}</span>
    </a>
  );
}

/** Loading a remote image would hand its address, and whatever an agent hid in it, to its host. */
export function Picture({ src, alt }: { src: string; alt: string }) {
  if (src.startsWith("data:image/")) return <img className="picture" src={src} alt={alt} />;
  return (
    <Link className="chip" href={src}>
      <ExternalLink />
      <span>{alt || "Image"}</span>
      <small>{URL.parse(src)?.host}</small>
    </Link>
  );
}

/** Only web and mail addresses become links. */
export function Link(props: { href: string; className?: string; children: ReactNode }) {
  if (!/^(https?:\/\/|mailto:)/i.test(props.href))
    return <span className={props.className}>{props.children}</span>;
  return <a {...props} title={props.href} target="_blank" rel="noreferrer" />;
}
