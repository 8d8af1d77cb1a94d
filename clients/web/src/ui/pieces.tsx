import type { ReactNode } from "react";

const PIECE_LENGTH = 3000;

/**
 * A browser lays a whole paragraph out again for each word that is added to it. So a long text is
 * cut, at separators, into blocks of which only the last one changes.
 */
export function inPieces(text: string, separator: " " | "\n"): ReactNode {
  const pieces: ReactNode[] = [];
  let start = 0;
  while (text.length - start > PIECE_LENGTH) {
    const end = text.indexOf(separator, start + PIECE_LENGTH) + 1;
    if (!end) break;
    pieces.push(
      <span key={start} className="piece">
        {text.slice(start, end)}
      </span>,
    );
    start = end;
  }
  return start ? [...pieces, text.slice(start)] : text;
}
