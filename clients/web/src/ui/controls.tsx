import type { LucideIcon } from "lucide-react";
import {
  type ComponentProps,
  type KeyboardEvent,
  type MouseEvent,
  type ReactNode,
  useId,
  useLayoutEffect,
  useRef,
  useState,
} from "react";
import { report } from "../state/notices";

type ButtonProps = Omit<ComponentProps<"button">, "onClick"> & {
  icon?: LucideIcon;
  /** While its promise is pending the button takes no clicks. A failure is reported. */
  onClick?: () => unknown;
  /** Whether quick clicks each count, as they should where one does no harm. */
  repeats?: boolean;
};

/** A double click or a held key acts once, as the first press may put another button in its place. */
export function Button(props: ButtonProps) {
  const { icon: Icon, onClick, repeats, className = "", children, ...rest } = props;
  const [isBusy, setBusy] = useState(false);
  async function act(event: MouseEvent) {
    if (event.detail > 1 && !repeats) return event.preventDefault();
    if (isBusy) return;
    setBusy(true);
    try {
      await onClick?.();
    } catch (error) {
      report(error);
    }
    setBusy(false);
  }
  return (
    <button
      type="button"
      className={`button ${className}`}
      aria-busy={isBusy}
      onClick={act}
      onKeyDown={(event) => event.repeat && event.key === "Enter" && event.preventDefault()}
      {...rest}
    >
      {Icon && <Icon />}
      {children}
    </button>
  );
}

export function IconButton({ label, className = "", ...rest }: ButtonProps & { label: string }) {
  return <Button className={`icon ${className}`} aria-label={label} title={label} {...rest} />;
}

/** Whether a key belongs to an input method. Safari ends a composition before its Enter comes. */
export function isComposing({ nativeEvent }: KeyboardEvent): boolean {
  return nativeEvent.isComposing || nativeEvent.keyCode === 229;
}

type TextBoxProps = ComponentProps<"textarea"> & { onEnter(): void; onEscape?(): void };

/** Grows with its text. Enter submits, and Shift+Enter starts a new line. */
export function TextBox({ onEnter, onEscape, ...rest }: TextBoxProps) {
  function onKeyDown(event: KeyboardEvent) {
    if (isComposing(event)) return;
    const act =
      event.key === "Escape" ? onEscape : event.key === "Enter" && !event.shiftKey && onEnter;
    if (!act) return;
    event.preventDefault();
    act();
  }
  return <textarea rows={1} dir="auto" onKeyDown={onKeyDown} {...rest} />;
}

/** A `ref` that focuses an editor as it opens, with the caret after its text. */
export function focusAtEnd(box: HTMLTextAreaElement | null): void {
  box?.focus();
  box?.setSelectionRange(box.value.length, box.value.length);
}

/** A signal for a call that is to be given up once the component has gone, as a dialog's is. */
export function useLifetime(): () => AbortSignal {
  const life = useRef(new AbortController());
  useLayoutEffect(() => {
    life.current = new AbortController();
    return () => life.current.abort();
  }, []);
  return () => life.current.signal;
}

/** Open for as long as it is rendered. Without `onClose`, the user cannot dismiss it. */
export function Dialog(props: { title: string; onClose?(): void; children: ReactNode }) {
  const ref = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  useLayoutEffect(() => {
    const dialog = ref.current;
    dialog?.showModal();
    return () => dialog?.close(); // Which gives the focus back.
  }, []);
  return (
    <dialog
      ref={ref}
      aria-labelledby={titleId}
      closedby={props.onClose ? "any" : "none"}
      onCancel={props.onClose}
    >
      <h2 id={titleId}>{props.title}</h2>
      {props.children}
    </dialog>
  );
}
