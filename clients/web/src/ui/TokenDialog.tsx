import { signIn, token } from "../state/token";
import { Button, Dialog } from "./controls";

export function TokenDialog() {
  return (
    <Dialog title="Sign in">
      <form action={(fields) => signIn(String(fields.get("token")).trim())}>
        <p>
          {token ? "That token is not valid, or has expired." : "This server needs a token."} Paste
          a JWT or a service key. Only this tab keeps it.
        </p>
        <input
          name="token"
          type="password"
          aria-label="Token"
          placeholder="Token"
          autoComplete="off"
          pattern="\s*[!-~]+\s*"
          required
        />
        <div className="buttons">
          <Button type="submit" className="primary">
            Sign in
          </Button>
        </div>
      </form>
    </Dialog>
  );
}
