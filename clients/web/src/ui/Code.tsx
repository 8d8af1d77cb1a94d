import { parsed } from "@threadkeep/client/conversation";
import { Check, Copy } from "lucide-react";
import { lazy, type ReactNode, Suspense, useState } from "react";
import { IconButton } from "./controls";
import { inPieces } from "./pieces";

// The grammars are a large part of the whole, and many conversations never need them.
const Highlighted = lazy(() => import("./Highlighted").catch(() => ({ default: Plain })));
const MOST_HIGHLIGHTED = 50_000;

interface CodeProps {
  code: string;
  language?: string;
  label?: string;
  /** Code that is still being written would have to be highlighted anew in each frame. */
  isGrowing?: boolean;
  /** More buttons for its caption. */
  children?: ReactNode;
}

export function Code({ code, language = "", label = language, isGrowing, children }: CodeProps) {
  const isPlain = !language || isGrowing || code.length > MOST_HIGHLIGHTED;
  const plain = isGrowing ? inPieces(code, "\n") : code;
  return (
    <figure className="code">
      <figcaption>
        <span>{label}</span>
        {isSecureContext && <CopyButton text={code} />}
        {children}
      </figcaption>
      <pre>
        <code>
          <Suspense fallback={code}>
            {isPlain ? plain : <Highlighted code={code} language={language} />}
          </Suspense>
        </code>
      </pre>
    </figure>
  );
}

/** A value, or text that may be JSON. */
export function Data({ label, value }: { label?: string; value: unknown }) {
  const text = typeof value === "string" ? value : JSON.stringify(value);
  const json = parsed(text);
  if (typeof json !== "object") return <Code label={label} code={text} />;
  const code = keepsNumbers(text) ? JSON.stringify(json, null, 2) : text;
  return <Code label={label} language="json" code={code} />;
}

/** Whether parsing leaves each number as it was written. Someone may be about to approve one. */
function keepsNumbers(json: string): boolean {
  const outsideStrings = json.replace(/\\./g, "").replace(/"[^"]*"/g, "");
  const numbers = outsideStrings.match(/-?\d[\d.e+-]*/gi) ?? [];
  return numbers.every((written) => String(Number(written)) === written);
}

function Plain({ code }: { code: string; language: string }): ReactNode {
  return code;
}

function CopyButton({ text }: { text: string }) {
  const [isCopied, setCopied] = useState(false);
  async function copy() {
    await navigator.clipboard.writeText(text);
    setCopied(true);
    setTimeout(setCopied, 1500, false);
  }
  return (
    <IconButton
      icon={isCopied ? Check : Copy}
      label={isCopied ? "Copied" : "Copy"}
      onClick={copy}
    />
  );
}
