/** Cuts Markdown between its blocks, so that a growing answer costs the same at any length. */
import { Lexer, type Token } from "marked";
import { useRef } from "react";

interface Section {
  source: string;
  /** Its definitions of links, which every other section may use. */
  links: string;
}

const SECTION_LENGTH = 1500;

export function useSections(markdown: string): string[] {
  const settled = useRef<Section[]>([]);
  if (markdown.length <= SECTION_LENGTH) return [markdown];

  const text = markdown.replace(/\r\n?/g, "\n");
  const start = settled.current.map(({ source }) => source).join("");
  const sections = text.startsWith(start)
    ? [...settled.current, ...sectionsOf(text.slice(start.length))]
    : sectionsOf(text);
  // The last may yet turn out to continue the one before it, as the next item of a list does.
  settled.current = sections.slice(0, -2);
  const links = sections.map((section) => section.links).join("");
  return sections.map(({ source }) => links + source);
}

/** Text that nests deeply enough to overflow the stack is shown as it is. */
export function lexed(source: string, lex: (source: string) => Token[]): Token[] {
  try {
    return lex(source);
  } catch {
    return [{ type: "html", raw: source, block: true }];
  }
}

function sectionsOf(text: string): Section[] {
  let section = { source: "", links: "" };
  const sections = [section];
  for (const { type, raw } of lexed(text, (source) => new Lexer().blockTokens(source))) {
    if (type !== "space" && section.source.length > SECTION_LENGTH) {
      section = { source: "", links: "" };
      sections.push(section);
    }
    section.source += raw;
    if (type === "def") section.links += `${raw}\n\n`;
  }
  return sections;
}
