import { BinaryReader } from "@bufbuild/protobuf/wire";
import { Code, ConnectError } from "@connectrpc/connect";
import type { GetRunResponse } from "./gen/threadkeep/v1/run_service_pb.js";

/** A run failed or, for `ask`, was stopped or waits. What it had produced is kept. */
export class RunError extends Error {
  override readonly name = "RunError";

  constructor(
    message: string,
    /** The error's code, or "STOPPED" or "WAITING". */
    readonly reason: string,
    readonly result?: GetRunResponse,
  ) {
    super(message);
  }
}

/** An error's `ErrorReason` without its prefix, or "" if the server never answered. */
export function reasonOf(error: unknown): string {
  if (error instanceof RunError) return error.reason;
  for (const detail of ConnectError.from(error).details) {
    if ("type" in detail && detail.type === "google.rpc.ErrorInfo") {
      // The reason is its first field, which spares a dependency on Google's schemas.
      const reader = new BinaryReader(detail.value);
      return reader.tag()[0] === 1 ? reader.string() : "";
    }
  }
  return "";
}

/** Whether the same request may succeed later. */
export function mayPass(error: unknown): boolean {
  const { code, rawMessage } = ConnectError.from(error);
  const reason = reasonOf(error);
  if (reason) return code === Code.Unavailable || reason === "THREAD_CHANGED";
  // A cut connection shows in many ways, among them a message that ends too soon.
  const cut = [Code.Unavailable, Code.Unknown, Code.Internal, Code.DataLoss];
  return cut.includes(code) || rawMessage.startsWith("protocol error");
}
