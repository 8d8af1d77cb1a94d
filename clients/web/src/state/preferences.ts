/** How the user likes the page. */
import { create } from "zustand";
import { persist } from "zustand/middleware";

interface Preferences {
  /** Absent while the system decides. */
  theme?: "light" | "dark";
  showsFiles: boolean;
}

export const usePreferences = create<Preferences>()(
  persist((): Preferences => ({ showsFiles: false }), { name: "threadkeep:preferences" }),
);

export function toggleTheme(): void {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (usePreferences.getState().theme ?? system) === "dark" ? "light" : "dark";
  usePreferences.setState({ theme: other === system ? undefined : other });
}
