/** Markdown becomes elements and never HTML, so markup in it can only be text. */
import { decode } from "html-entities";
import { Marked, type MarkedToken, type Token, type Tokens } from "marked";
import { createElement, Fragment, memo, type ReactNode } from "react";
import { Link, Picture } from "./Attachments";
import { Code } from "./Code";
import { inPieces } from "./pieces";
import { lexed, useSections } from "./sections";

const MOST_NESTED = 24;
const parser = new Marked({
  breaks: true,
  // One tilde is a range or "about", as in 5~10. `false` leaves two to the usual rule.
  tokenizer: { del: (source) => (source.startsWith("~~") ? false : undefined) },
});

/** Only the section that has changed is parsed and drawn again. */
export function Markdown({ text, isGrowing }: { text: string; isGrowing: boolean }) {
  const sections = useSections(text);
  return (
    <div className="markdown" dir="auto">
      {sections.map((source, at) => (
        <Section key={at} source={source} isGrowing={isGrowing && at === sections.length - 1} />
      ))}
    </div>
  );
}

const Section = memo(({ source, isGrowing }: { source: string; isGrowing: boolean }) => {
  const blocks = lexed(source, (text) => parser.lexer(text));
  const growing = isGrowing ? blocks.at(-1) : undefined;
  const all = (tokens: Token[] = [], depth = 0): ReactNode =>
    (tokens as MarkedToken[]).map((token, at) =>
      createElement(Fragment, { key: at }, depth > MOST_NESTED ? token.raw : one(token, depth + 1)),
    );

  function one(token: MarkedToken, depth: number): ReactNode {
    const inside = "tokens" in token ? all(token.tokens, depth) : undefined;
    switch (token.type) {
      case "space":
      case "def":
        return null;
      case "text":
        return inside ?? (isGrowing ? inPieces(unescaped(token.text), " ") : unescaped(token.text));
      case "escape":
        return token.text;
      case "html":
        return token.block ? <p className="verbatim">{token.raw.trim()}</p> : token.raw;
      case "paragraph":
        return <p>{inside}</p>;
      case "heading": // The page's own title is its h1.
        return createElement(`h${Math.min(token.depth + 1, 6)}`, null, inside);
      case "blockquote":
      case "strong":
      case "em":
      case "del":
      case "hr":
        return createElement(token.type, null, inside);
      case "br": // With a newline, or the page's plain text would run the two lines together.
        return createElement(Fragment, null, <br />, "\n");
      case "codespan":
        return <code>{token.text}</code>;
      case "code":
        return (
          <Code
            code={token.text}
            language={token.lang?.split(" ")[0]}
            isGrowing={token === growing}
          />
        );
      case "link":
        return <Link href={unescaped(token.href)}>{inside}</Link>;
      case "image":
        return <Picture src={unescaped(token.href)} alt={unescaped(token.text)} />;
      case "list":
        return token.ordered ? (
          <ol start={Number(token.start)}>{all(token.items, depth)}</ol>
        ) : (
          <ul>{all(token.items, depth)}</ul>
        );
      case "list_item":
        return <li>{inside}</li>;
      case "checkbox":
        return <input type="checkbox" aria-label="Done" checked={token.checked} disabled />;
      case "table": {
        const cell = ({ header, align, tokens }: Tokens.TableCell, key: number) =>
          createElement(
            header ? "th" : "td",
            { key, style: { textAlign: align } },
            all(tokens, depth),
          );
        const row = (cells: Tokens.TableCell[], key = 0) => <tr key={key}>{cells.map(cell)}</tr>;
        return (
          <table>
            <thead>{row(token.header)}</thead>
            <tbody>{token.rows.map(row)}</tbody>
          </table>
        );
      }
    }
  }

  return <div>{all(blocks)}</div>;
});

function unescaped(text: string): string {
  return decode(text, { scope: "strict" });
}
